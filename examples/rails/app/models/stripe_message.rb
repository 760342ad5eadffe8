class StripeMessage < ActiveRecord::Base
end
