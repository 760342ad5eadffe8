import { accountOf, SIGNED_IN } from "../lib/account";

export const dynamic = "force-dynamic";

export default async function Home() {
  const { seats, trial, balance } = await accountOf(SIGNED_IN);
  return (
    <main>
      <h1>The Tea Letter</h1>
      <p>{`${seats} seats${trial ? " on trial" : ""}, ${balance} credits`}</p>
      {seats > 0 ? (
        <form action="/api/portal" method="post">
          <button>Change seats or cancel</button>
        </form>
      ) : (
        <form action="/api/checkout" method="post">
          <button>Subscribe</button>
        </form>
      )}
    </main>
  );
}
