# A stand-in for Stripe's gem, for machines that lack it. It only checks a signature.
require "openssl"

module Stripe
  class SignatureVerificationError < StandardError; end

  module Webhook
    def self.construct_event(body, header, secret)
      time = header[/\bt=(\d+)/, 1].to_i
      right = OpenSSL::HMAC.hexdigest("SHA256", secret, "#{time}.#{body}")
      raise SignatureVerificationError unless time > Time.now.to_i - 300 && header.split(",").include?("v1=#{right}")
    end
  end
end
