class StripeInboxController < ActionController::API
  def create
    body = request.raw_post
    Stripe::Webhook.construct_event(body, request.headers["Stripe-Signature"].to_s, ENV.fetch("STRIPE_WEBHOOK_SECRET"))
    message = JSON.parse(body)
    return head :bad_request unless message["type"].in?(%w[inbox.payment inbox.money_back inbox.subscriber])
    return head :bad_request unless message["livemode"] == Rails.env.production?

    # The id and the writes commit together, so a repeat changes nothing.
    StripeMessage.transaction do
      apply(message, message["data"]["object"]) if StripeMessage.create_or_find_by!(id: message["id"]).previously_new_record?
    end
    head :ok
  rescue Stripe::SignatureVerificationError
    head :bad_request
  rescue => error
    # The inbox keeps this text, tries again and alerts.
    logger.error(error.full_message)
    render plain: "#{error.class}: #{error.message}", status: :internal_server_error
  end

  private

  def apply(message, data)
    # The lock makes one user's messages take turns. `find` alone would read "42abc" as 42.
    user = User.lock.where(id: message["user"]).detect { |found| found.id.to_s == message["user"] }
    case message["type"]
    when "inbox.payment"
      raise "No user #{message["user"].inspect} for #{data["id"]}" unless user
      credits = data["items"].sum { |item| 100 * item["months"] * item["quantity"] }.round
      user.orders.create!(payment_id: data["id"], credits: credits, **data.slice("amount", "total", "currency"))
    when "inbox.money_back"
      order = Order.find_by(payment_id: data["payment"]["id"]) or raise "No order for #{data["payment"]["id"]}"
      order.increment!(:returned, data["amount"]) # It is negative when a refund has failed.
    when "inbox.subscriber"
      raise "No user #{message["user"].inspect} for #{data["subscription"]["id"]}" if !user && data["subscription"]
      return unless user && message["sequence"] > user.stripe_sequence # A slow request must not undo a newer one.
      user.update!(prices: data["items"].pluck("price"), seats: data["items"].pluck("quantity").sum, stripe_sequence: message["sequence"])
    end
  end
end
