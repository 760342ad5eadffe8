import type { NextConfig } from "next";

export default {
  serverExternalPackages: ["stripe-inbox"],
  agentRules: false,
  turbopack: { root: import.meta.dirname },
} satisfies NextConfig;
