import type { GidAttributes } from './addon.js';

/** About a second for each try: soft-RoCE retransmits needlessly at less. It takes 7 retries to mean "for ever". */
export const RETRIES = { timeout: 18, retryCount: 6 } as const;

/** Bytes of a send that travel inside its work request. A packet needs room for its headers too. */
export const INLINE_SIZE = { payload: 64, packet: 128 } as const;

/** Whether a RoCE GID works only on its own link. Every port has one. */
export function isLinkLocal({ gid, type }: Pick<GidAttributes, 'gid' | 'type'>): boolean {
  return type !== 'ib' && gid.startsWith('fe80');
}

/** From 0 to 3, where higher reaches further: an assigned address first, and then RoCE v2, which routers forward. */
export function gidPreference(gid: Pick<GidAttributes, 'gid' | 'type'>): number {
  return 2 * Number(!isLinkLocal(gid)) + Number(gid.type !== 'roce-v1');
}
