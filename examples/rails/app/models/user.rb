class User < ActiveRecord::Base
  has_many :orders

  def credits
    orders.sum("credits * (1 - share_returned)").round
  end
end
