# A whole Rails application with an ordinary Stripe webhook endpoint. It knows nothing of the inbox.
require "rails"
require "action_controller/railtie"

class Shop < Rails::Application
  config.eager_load = false
  config.logger = Logger.new($stderr)
  config.secret_key_base = SecureRandom.hex
  config.hosts.clear
  routes.append do
    post "/stripe/webhooks" => "webhooks#create"
    get "/payments" => "webhooks#index"
  end
end

class WebhooksController < ActionController::API
  # Stands in for a table with a unique index on the event's id. The inbox delivers at least once.
  PAYMENTS = Concurrent::Map.new

  def create
    return head :bad_request unless signed_by_stripe?

    event = JSON.parse(request.raw_post)
    return head :bad_request if event["livemode"] != Rails.env.production?

    PAYMENTS.put_if_absent(event["id"], event.dig("data", "object", "id")) if event["type"] == "invoice.paid"
    head :ok
  end

  def index
    render json: PAYMENTS.values
  end

  private

  # What Stripe::Webhook.construct_event checks, written out so that the example needs no gem but Rails.
  def signed_by_stripe?
    items = request.headers["Stripe-Signature"].to_s.split(",").map { |item| item.split("=", 2) }
    timestamp = items.assoc("t")&.last.to_i
    expected = OpenSSL::HMAC.hexdigest("SHA256", ENV.fetch("STRIPE_WEBHOOK_SECRET"), "#{timestamp}.#{request.raw_post}")
    timestamp > Time.now.to_i - 300 &&
      items.any? { |key, value| key == "v1" && ActiveSupport::SecurityUtils.secure_compare(value.to_s, expected) }
  end
end

run Shop.initialize!
