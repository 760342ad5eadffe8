<?php
// A fatal error must not end as a 200, which it does where PHP displays errors.
http_response_code(500);
header('Content-Type: text/plain');
require 'vendor/autoload.php';

function answer(int $status, string $text = ''): never
{
    http_response_code($status);
    exit($text);
}

$body = file_get_contents('php://input');
$secret = getenv('STRIPE_WEBHOOK_SECRET') ?: answer(500, 'STRIPE_WEBHOOK_SECRET is not set.');
try {
    \Stripe\Webhook::constructEvent($body, $_SERVER['HTTP_STRIPE_SIGNATURE'] ?? '', $secret);
} catch (\Stripe\Exception\SignatureVerificationException) {
    answer(400, 'The signature is wrong.');
}
$message = json_decode($body, true);
$known = in_array($message['type'], ['inbox.payment', 'inbox.money_back', 'inbox.subscriber'], true);
if (!$known || $message['livemode'] !== (getenv('APP_ENV') === 'production')) answer(400, 'The type or the mode is wrong.');

function rows(PDO $db, string $sql, ...$values): int
{
    $statement = $db->prepare($sql);
    $statement->execute($values);
    return $statement->rowCount();
}

function apply(PDO $db, string $type, ?string $user, int $sequence, array $data): void
{
    if ($type === 'inbox.payment') {
        $credits = (int) round(array_sum(array_map(fn ($item) => 100 * $item['months'] * $item['quantity'], $data['items'])));
        $sql = 'insert into orders (payment_id, user_id, currency, amount, total, credits) select ?, id, ?, ?, ?, ? from users where id = ?';
        rows($db, $sql, $data['id'], $data['currency'], $data['amount'], $data['total'], $credits, $user)
            or throw new Exception("No user $user for {$data['id']}");
    } elseif ($type === 'inbox.money_back') {
        rows($db, 'update orders set returned = returned + ? where payment_id = ?', $data['amount'], $data['payment']['id'])
            or throw new Exception("No order for {$data['payment']['id']}");
    } else {
        if ($data['subscription'] && !rows($db, 'select 1 from users where id = ?', $user)) {
            throw new Exception("No user $user for {$data['subscription']['id']}");
        }
        [$prices, $seats] = [array_column($data['items'], 'price'), array_sum(array_column($data['items'], 'quantity'))];
        // A slow request must not undo a newer one.
        $sql = 'update users set prices = ?, seats = ?, stripe_sequence = ? where id = ? and stripe_sequence < ?';
        rows($db, $sql, json_encode($prices), $seats, $sequence, $user, $sequence);
    }
}

try {
    // The id and the writes commit together, so a repeat changes nothing.
    $db = new PDO(getenv('DATABASE_DSN'));
    $db->beginTransaction();
    if (rows($db, 'insert into stripe_messages values (?) on conflict do nothing', $message['id'])) {
        apply($db, $message['type'], $message['user'], $message['sequence'], $message['data']['object']);
    }
    $db->commit();
    answer(200);
} catch (Throwable $error) {
    // The inbox keeps this text, tries again and alerts.
    error_log($error);
    answer(500, $error->getMessage());
}
