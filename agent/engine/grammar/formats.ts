/** The values of `format` that are enforced, as patterns. Any other is an annotation, as the standard has it. */

const LEAP_YEAR = '(\\d\\d(0[48]|[2468][048]|[13579][26])|([02468][048]|[13579][26])00)';
const MONTH_AND_DAY = '((0[1-9]|1[0-2])-(0[1-9]|1\\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)';
const DATE = `(\\d{4}-${MONTH_AND_DAY}|${LEAP_YEAR}-02-29)`;
const CLOCK = '([01]\\d|2[0-3]):[0-5]\\d';
const TIME = `(${CLOCK}:[0-5]\\d(\\.\\d+)?([Zz]|[+-]${CLOCK})|23:59:60Z)`;
/** RFC 3339 has no fraction and no sign, but pydantic writes both, and dropping either would change the value. */
const SECONDS = '\\d+(\\.\\d+)?S';
const HOURS = `T(\\d+H(\\d+M)?(${SECONDS})?|\\d+M(${SECONDS})?|${SECONDS})`;
const DAYS = '(\\d+Y(\\d+M)?(\\d+D)?|\\d+M(\\d+D)?|\\d+D)';

const HEX = '[\\da-fA-F]';
const OCTET = '(25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)';
const IPV4 = `(${OCTET}\\.){3}${OCTET}`;
const GROUP = `${HEX}{1,4}`;

/** At most `most` groups. The last two may be an IPv4 address. */
function lastGroups(most: number): string {
  const dotted = most >= 2 ? `|(${GROUP}:){0,${most - 2}}${IPV4}` : '';
  return most === 0 ? '' : `((${GROUP}:){0,${most - 1}}${GROUP}${dotted})?`;
}

const SHORTENED = Array.from({ length: 8 }, (_, n) => `${n ? `(${GROUP}:){${n}}` : ':'}:${lastGroups(7 - n)}`);
const IPV6 = `((${GROUP}:){6}(${GROUP}:${GROUP}|${IPV4})|${SHORTENED.join('|')})`;
const IPV4_NETWORK = `${IPV4}/(3[0-2]|[12]?\\d)`;
const IPV6_NETWORK = `${IPV6}/(12[0-8]|1[01]\\d|[1-9]?\\d)`;

const LABEL = '[a-zA-Z\\d]([a-zA-Z\\d-]{0,61}[a-zA-Z\\d])?';
const DOMAIN = '[a-zA-Z\\d]+(-+[a-zA-Z\\d]+)*';
const ATOM = "[\\w!#$%&'*+/=?^`{|}~-]+";

const inUri = (more: string): string => `([\\w.~!$&'()*+,;=${more}-]|%${HEX}{2})`;
const SEGMENTS = `(/${inUri(':@')}*)*`;
const AUTHORITY = `//(${inUri(':')}*@)?(\\[${IPV6}\\]|${inUri('')}*)(:\\d*)?`;
const ROOTED = `${AUTHORITY}${SEGMENTS}|/(${inUri(':@')}+${SEGMENTS})?`;
const QUERY = `(\\?${inUri(':@/?')}*)?(#${inUri(':@/?')}*)?`;
const URI = `[a-zA-Z][a-zA-Z\\d+.-]*:(${ROOTED}|${inUri(':@')}+${SEGMENTS})${QUERY}`;

const uuid = (version = HEX, variant = HEX): string =>
  `${HEX}{8}-${HEX}{4}-${version}${HEX}{3}-${variant}${HEX}{3}-${HEX}{12}`;
const BASE64 = '([A-Za-z\\d+/]{4})*([A-Za-z\\d+/]{2}==|[A-Za-z\\d+/]{3}=)?';

export const FORMATS: ReadonlyMap<string, string> = new Map(
  Object.entries({
    date: DATE,
    time: TIME,
    'date-time': `${DATE}[Tt ]${TIME}`,
    duration: `-?P(${DAYS}(${HOURS})?|${HOURS}|\\d+W)`,
    email: `${ATOM}(\\.${ATOM})*@${DOMAIN}(\\.${DOMAIN})+`,
    hostname: `(?=.{1,253}\\.?$)${LABEL}(\\.${LABEL})*\\.?`,
    ipv4: IPV4,
    ipv6: IPV6,
    uri: URI,
    'uri-reference': `${URI}|(${ROOTED}|${inUri('@')}+${SEGMENTS})?${QUERY}`,
    uuid: uuid(),
    'json-pointer': '(/([^~/]|~[01])*)*',
    // OpenAPI's
    byte: BASE64,
    // pydantic's
    base64: BASE64,
    ...Object.fromEntries([1, 3, 4, 5, 6, 7, 8].map((version) => [`uuid${version}`, uuid(`${version}`, '[89abAB]')])),
    ipvanyaddress: `${IPV4}|${IPV6}`,
    ipv4interface: IPV4_NETWORK,
    ipv6interface: IPV6_NETWORK,
    ipv4network: IPV4_NETWORK,
    ipv6network: IPV6_NETWORK,
  }).map(([name, pattern]) => [name, `^(${pattern})$`]),
);
