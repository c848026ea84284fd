export const guestMtu = 4200;

/** The address of guest 1 or 2, from the range that is reserved for documentation. */
export const guestAddress = (host) => `192.0.2.${host}`;

export const otherHost = (host) => 3 - host;
