class AddStripeInbox < ActiveRecord::Migration[6.1]
  def change
    create_table :stripe_messages, id: :string
    create_table :orders do |t|
      t.references :user, null: false
      t.string :payment_id, null: false, index: true
      t.string :currency, null: false
      t.bigint :amount, :total, :credits, null: false
      t.bigint :returned, null: false, default: 0
    end
    add_column :users, :prices, :jsonb, null: false, default: []
    add_column :users, :seats, :integer, null: false, default: 0
    add_column :users, :stripe_sequence, :bigint, null: false, default: 0
  end
end
