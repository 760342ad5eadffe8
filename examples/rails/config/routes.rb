Rails.application.routes.draw do
  post "/stripe/inbox" => "stripe_inbox#create"
  get "/success" => "success#show"
end
