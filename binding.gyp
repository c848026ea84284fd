{
  'variables': {
    # `node-gyp rebuild -- -Dsanitize=1` builds with AddressSanitizer and UBSan.
    'sanitize%': 0,
  },
  'target_defaults': {
    'cflags_cc': ['-fvisibility=hidden', '-fvisibility-inlines-hidden', '-fno-plt'],
    'cflags_cc!': ['-fno-exceptions'],
    'include_dirs': ['native', '<!(node -p "require(\'node-addon-api\').include_dir")'],
    'defines': [
      'NAPI_VERSION=8',
      'NAPI_CPP_EXCEPTIONS',
      'NODE_ADDON_API_DISABLE_DEPRECATED',
      'NODE_API_SWALLOW_UNTHROWABLE_EXCEPTIONS',
    ],
    'ldflags': [
      # An ending worker unloads its addons, but libuv and the count of pinned bytes outlive it.
      '-Wl,-z,nodelete',
      # A missing symbol then fails the load, which can be explained, and not a later call, which ends the process.
      '-Wl,-z,now',
    ],
    'conditions': [
      ['sanitize==1', {
        'cflags_cc': ['-O1', '-g1', '-fsanitize=address,undefined', '-fno-sanitize-recover=all'],
        'defines': ['_GLIBCXX_ASSERTIONS'],
        'ldflags': ['-fsanitize=address,undefined'],
      }],
    ],
  },
  'targets': [
    {
      'target_name': 'pindown',
      'sources': ['native/addon.cpp'],
      'dependencies': ['parts'],
      'libraries': ['-libverbs', '-ldl'],
    },
    {
      # For a host without libibverbs, where the whole addon cannot load.
      'target_name': 'pindown_tcp',
      'sources': ['native/addon.cpp'],
      'defines': ['PINDOWN_TCP_ONLY'],
      'dependencies': ['parts'],
      'libraries': ['-ldl'],
    },
    {
      # The linker gives each addon only the files that its exports reach.
      'target_name': 'parts',
      'type': 'static_library',
      'sources': [
        'native/checksum/block_checksums.cpp',
        'native/checksum/checksum.cpp',
        'native/checksum/hash_threads.cpp',
        'native/checksum/xxh3.cpp',
        'native/crypto/gcm.cpp',
        'native/crypto/sha256.cpp',
        'native/files/accounts.cpp',
        'native/files/file_batches.cpp',
        'native/files/writers.cpp',
        'native/napi/call.cpp',
        'native/napi/failure.cpp',
        'native/napi/held_bytes.cpp',
        'native/napi/loans.cpp',
        'native/napi/own_thread.cpp',
        'native/napi/stepper.cpp',
        'native/napi/watcher.cpp',
        'native/process/fork_guard.cpp',
        'native/process/launcher.cpp',
        'native/process/pinned_count.cpp',
        'native/process/process_memory.cpp',
        'native/process/socket.cpp',
        'native/reduce/reduce.cpp',
        'native/verbs/completion_queue.cpp',
        'native/verbs/device.cpp',
        'native/verbs/device_attributes.cpp',
        'native/verbs/device_events.cpp',
        'native/verbs/gid_table.cpp',
        'native/verbs/memory_region.cpp',
        'native/verbs/names.cpp',
        'native/verbs/packet_calls.cpp',
        'native/verbs/protection_domain.cpp',
        'native/verbs/queue_pair.cpp',
        'native/verbs/route.cpp',
        'native/verbs/work_chain.cpp',
      ],
      'conditions': [
        ['target_arch=="x64"', {'dependencies': ['xxh3_avx2', 'xxh3_avx512']}],
      ],
    },
  ],
  'conditions': [
    ['target_arch=="x64"', {
      'targets': [
        {
          'target_name': 'xxh3_avx2',
          'type': 'static_library',
          'sources': ['native/checksum/xxh3.cpp'],
          'defines': ['PINDOWN_XXH3_VARIANT=avx2'],
          # Unrolled, it hashes cached bytes about an eighth faster.
          'cflags_cc': ['-mavx2', '-funroll-loops'],
        },
        {
          'target_name': 'xxh3_avx512',
          'type': 'static_library',
          'sources': ['native/checksum/xxh3.cpp'],
          'defines': ['PINDOWN_XXH3_VARIANT=avx512'],
          # GCC 12 warns about its own AVX-512 header.
          'cflags_cc': ['-mavx512f', '-funroll-loops', '-Wno-uninitialized', '-Wno-maybe-uninitialized'],
        },
      ],
    }],
  ],
}
