/** NATS and RabbitMQ keep topics with dots between the levels, so a dot inside a level does not survive there. */

export interface Wire {
  toWire(topic: string): string;
  fromWire(topic: string): string;
}

export function wireOf(escapesDots: boolean): Wire {
  return {
    toWire: (topic) => (escapesDots ? topic.replaceAll('.', '%2E') : topic),
    fromWire: (topic) => (escapesDots ? topic.replaceAll('%2E', '.') : topic),
  };
}
