export default function Home() {
  return (
    <form action="/api/checkout" method="post">
      <h1>The Tea Letter</h1>
      <button>Subscribe</button>
    </form>
  );
}
