interface Deno {
  build: { env?: string };
  permissions: { querySync(permission: { name: string }): { state: string } };
}

export const deno = (globalThis as { Deno?: Deno }).Deno;
