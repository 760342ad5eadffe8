class User < ActiveRecord::Base
  has_many :orders

  def credits
    orders.sum("credits * (1 - returned::float8 / greatest(total, 1))").round
  end
end
