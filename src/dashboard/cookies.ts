export function cookieIn(headers: Headers, name: string): string | undefined {
  return new RegExp(`(?:^|; *)${name}=([\\w-]+)`).exec(headers.get("cookie") ?? "")?.[1];
}

/** For the dashboard's paths alone. An empty value removes it. */
export function cookieFor(base: string, name: string, value: string): string {
  return (
    `${name}=${value}; Path=${base.replaceAll(";", "%3B") || "/"}; HttpOnly; ` +
    `SameSite=Lax${value ? "" : "; Max-Age=0"}`
  );
}
