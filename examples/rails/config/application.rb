# The least that Rails needs. The database is the one in DATABASE_URL.
require "logger"
require "rails"
require "active_record/railtie"
require "action_controller/railtie"
require "stripe"

class Shop < Rails::Application
  config.load_defaults Rails::VERSION::STRING.to_f
  config.api_only = true
  config.cache_classes = true
  config.eager_load = true
  config.logger = Logger.new($stderr)
  config.log_level = :warn
  config.secret_key_base = SecureRandom.hex
  config.active_record.dump_schema_after_migration = false
  config.hosts.clear if Rails.env.test?
end
