require "rails_helper"

RSpec.describe "Messages from stripe-inbox", type: :request do
  let!(:user) { User.create! }
  let(:payment) { { id: "in_1", amount: 900, total: 900, currency: "usd", items: [{ months: 1, quantity: 2 }] } }
  let(:pro) { { subscription: { id: "sub_1" }, items: [{ price: "price_pro", quantity: 3 }] } }
  let(:nothing) { { subscription: nil, items: [] } }

  before { stub_const("ENV", ENV.to_h.merge("STRIPE_WEBHOOK_SECRET" => "whsec_spec")) }

  def deliver(type, object, secret: "whsec_spec", **fields)
    message = { object: "event", id: SecureRandom.hex, type: type, livemode: false, user: user.id.to_s, sequence: 0 }
    body = message.merge(fields, data: { object: object }).to_json
    time = Time.now.to_i
    signature = "t=#{time},v1=#{OpenSSL::HMAC.hexdigest("SHA256", secret, "#{time}.#{body}")}"
    post "/stripe/inbox", params: body, headers: { "Content-Type" => "application/json", "Stripe-Signature" => signature }
    response.status
  end

  it "gives credits once, however often the message comes" do
    expect(Array.new(2) { deliver("inbox.payment", payment, id: "same") }).to eq [200, 200]
    expect(user.credits).to eq 200
  end

  it "adds up what goes back, and ignores the repeat of an earlier refund" do
    deliver("inbox.payment", payment)
    [["first", 0.25], ["second", 0.5], ["first", 0.25]].each do |id, part|
      expect(deliver("inbox.money_back", { payment: payment, amount: (part * payment[:total]).round }, id: id)).to eq 200
    end
    expect(user.credits).to eq 50
  end

  it "keeps the newer plan when an older message comes late" do
    expect(deliver("inbox.subscriber", pro, sequence: 1_800_000_000_002)).to eq 200
    expect(deliver("inbox.subscriber", nothing, sequence: 1_800_000_000_001)).to eq 200
    expect(user.reload).to have_attributes(prices: ["price_pro"], seats: 3)
  end

  it "fails a payment with no user or an unknown one, and takes it once the user is known" do
    [nil, "0", "#{user.id}abc"].each do |unknown|
      expect(deliver("inbox.payment", payment, id: "same", user: unknown)).to eq 500
      expect(response.body).to include "No user"
    end
    expect(deliver("inbox.payment", payment, id: "same")).to eq 200
    expect(user.credits).to eq 200
  end

  it "does not take a conflict in another table for a repeat" do
    Order.connection.add_index :orders, :currency, unique: true
    deliver("inbox.payment", payment)
    expect(deliver("inbox.payment", payment.merge(id: "in_2"))).to eq 500
    expect(StripeMessage.count).to eq 1
  end

  it "fails the refund of a payment that it never had" do
    expect(deliver("inbox.money_back", { payment: payment, amount: 900, history: true })).to eq 500
    expect(response.body).to include "No order for in_1"
  end

  it "fails while a deleted user has a subscription, and accepts its end" do
    user.destroy!
    expect(deliver("inbox.subscriber", pro, sequence: 1)).to eq 500
    expect(deliver("inbox.subscriber", nothing, sequence: 2)).to eq 200
  end

  it "refuses a wrong signature, the other mode and Stripe's own events" do
    expect(deliver("inbox.payment", payment, secret: "whsec_wrong")).to eq 400
    expect(deliver("inbox.payment", payment, livemode: true)).to eq 400
    expect(deliver("invoice.paid", payment)).to eq 400
    expect(StripeMessage.count).to eq 0
  end
end
