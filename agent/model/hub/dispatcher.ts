/** The connections of one request and its redirects: the proxy, the timeouts, and no way from HTTPS to plain HTTP. */
import type { Dispatcher } from 'undici';
import { HexlingError } from '../../errors.js';

/** A proxy would look for these on its own machine. */
const LOOPBACK = ['localhost', '127.0.0.1', '[::1]'];

function variable(name: string): string {
  return (process.env[name.toLowerCase()] || process.env[name] || '').trim();
}

/** Empty for none. */
function proxyFor({ protocol, hostname }: URL): string {
  const name = protocol === 'https:' ? 'HTTPS_PROXY' : 'HTTP_PROXY';
  const text = LOOPBACK.includes(hostname) ? '' : variable(name);
  const address = text === '' || text.includes('://') ? text : `http://${text}`;
  if (address === '' || (/^https?:/i.test(address) && URL.canParse(address))) return address;
  // Not quoted, since it may hold a password.
  throw new HexlingError('download_failed', `${name} is not an HTTP proxy's address; write it as http://HOST:PORT`);
}

/** The timeouts run only while we wait for the network, so a slow disk or a rate limit is no stall. */
export async function dispatcherFor(stallMs: number): Promise<Dispatcher> {
  const { Dispatcher, EnvHttpProxyAgent, Pool } = await import('undici');
  const timeouts = { headersTimeout: stallMs, bodyTimeout: stallMs };
  const hops: Dispatcher[] = [];
  let secure = false;
  return Object.assign(new Dispatcher(), {
    dispatch(request: Dispatcher.DispatchOptions, handler: Dispatcher.DispatchHandler): boolean {
      const url = new URL(request.origin ?? '');
      if (secure && url.protocol !== 'https:') {
        throw new HexlingError('download_failed', `a redirect leads from HTTPS to ${url.origin}; use another source`);
      }
      secure = url.protocol === 'https:';
      const proxy = proxyFor(url);
      const hop = new EnvHttpProxyAgent({
        httpProxy: proxy,
        httpsProxy: proxy,
        noProxy: variable('NO_PROXY'),
        // Most proxies refuse a tunnel to port 80, so plain HTTP is asked for by its whole address.
        proxyTunnel: false,
        connectTimeout: stallMs,
        clientFactory: (origin, options) => new Pool(origin, { ...options, ...timeouts }),
      });
      hops.push(hop);
      return hop.dispatch({ ...request, ...timeouts }, handler);
    },
    destroy: () => Promise.all(hops.map((hop) => hop.destroy())),
  });
}
