require "net/http"

class SuccessController < ActionController::API
  def show
    order = sync(params.require(:session_id))
    return render plain: "Thank you. Your order is ready." if order["settled"]
    return render plain: "Your payment has failed." if order["payment"] == "failed"
    render plain: "We will write when your order is ready."
  end

  private

  def sync(id)
    url = URI("#{ENV.fetch("INBOX_URL", "http://127.0.0.1:4242")}/sync/checkout.session/#{ERB::Util.url_encode(id)}")
    response = Net::HTTP.get_response(url, "Authorization" => "Bearer #{ENV.fetch("STRIPE_INBOX_TOKEN")}")
    raise ActiveRecord::RecordNotFound if response.code == "404"
    response.value # Raises unless it is a 2xx.
    JSON.parse(response.body)
  end
end
