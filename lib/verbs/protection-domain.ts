import { checkByteViews, checkOptions, isResizable, wrongType } from '../common/arguments.js';
import type { Bytes } from '../api/types.js';
import { checkAccess } from './access.js';
import { type NativeProtectionDomain, addon } from '../binding/addon.js';
import { Device } from './device.js';
import { MemoryRegion } from './memory-region.js';
import { callNative, translateError } from './native-errors.js';
import { Resource } from './resource.js';
import type { AccessRight } from './types.js';

// Up to here, pinning takes about as long as a trip through the thread pool.
const MAX_BYTES_IN_FOREGROUND = 256 * 1024;

function checkRegistrable(bytes: unknown): Uint8Array {
  const [view, ...rest] = checkByteViews(bytes, 'bytes');
  if (view.length === 0) throw new RangeError('"bytes" is empty. For an empty message, post no segments.');
  if (rest.length > 0) {
    throw new RangeError(
      `"bytes" is over the ${view.length} bytes that a region can span. Register it in parts.`,
    );
  }
  if (isResizable(view.buffer)) {
    throw new TypeError(
      '"bytes" is resizable, so its pages may change under the adapter. Use a fixed length.',
    );
  }
  return view;
}

/** Holds the regions and queue pairs that may be used together. */
export class ProtectionDomain extends Resource {
  readonly device: Device;
  /** @internal */
  readonly native: NativeProtectionDomain;

  constructor(device: Device) {
    if (!(device instanceof Device)) throw wrongType('device', 'a Device', device);
    const native = callNative(() => new (addon().ProtectionDomain)(device.native));
    super([device]);
    this.device = device;
    this.native = native;
  }

  /** Pins `bytes` for the adapter. `access` is `['localWrite']` by default. */
  async register(
    bytes: Bytes,
    options?: { access?: readonly AccessRight[] | undefined },
  ): Promise<MemoryRegion> {
    const { access = ['localWrite'] } = checkOptions(options, ['access']);
    const flags = checkAccess(access);
    const view = checkRegistrable(bytes);
    // Read now, because the buffer may be detached while its pages are pinned.
    const extent = { address: addon().addressOf(view), length: view.length };
    let native;
    try {
      native =
        view.length <= MAX_BYTES_IN_FOREGROUND
          ? this.native.register(view, flags)
          : await this.native.registerInBackground(view, flags);
      this.checkOpen();
    } catch (error) {
      native?.close();
      throw translateError(error);
    }
    return new MemoryRegion(this, { native, view, ...extent });
  }

  /** @internal */
  protected release(): void {
    this.native.close();
  }
}
