// Lists, opens and describes the devices of this process's host, and reports their events.
#include <endian.h>
#include <fcntl.h>
#include <stddef.h>
#include <stdio.h>
#include <sys/stat.h>

#include "adapter.h"

#undef ibv_query_port

enum { PHYSICALLY_POLLING = 2, PHYSICALLY_UP = 5 };

// Providers take a device for the start of a larger structure of their own.
static struct listed {
  struct ibv_device verbs;
  char zeros[256];
} listed[MAX_DEVICES];

static struct device* described_by(struct ibv_device* which) {
  return &fabric->devices[(struct listed*)which - listed];
}

static __be64 guid_of(const struct device* device) {
  return htobe64(0x020000ff00000000 | device->guid);
}

struct device* device_of(struct ibv_context* context) {
  return ((struct context*)context)->device;
}

// The kernel answers EIO to every call on a handle from before a reset, however well the device is now.
bool is_dead(struct ibv_context* context) {
  return ((struct context*)context)->generation != ACQUIRE(device_of(context)->generation);
}

// That includes destroying things, unless this variable tells libibverbs to overlook it.
int refuse_destroy(struct ibv_context* context) {
  return is_dead(context) && !getenv("RDMAV_ALLOW_DISASSOC_DESTROY") ? errno = EIO : 0;
}

// MODEL_HOST is read each time, so that a test can move its process from host to host.
struct ibv_device** ibv_get_device_list(int* count) {
  join_fabric();
  const uint32_t host = setting("MODEL_HOST", 0), total = fabric->device_count;
  struct ibv_device** list = calloc(total + 1, sizeof *list);
  int found = 0;
  pthread_spin_lock(&lock);
  for (uint32_t index = 0; index < total; index++) {
    const struct device* device = &fabric->devices[index];
    if (device->host != host || device->absent) continue;
    struct ibv_device* entry = list[found++] = &listed[index].verbs;
    if (entry->name[0]) continue;
    entry->node_type = device->node_type;
    entry->transport_type = device->transport;
    strcpy(entry->name, device->name);
    strcpy(entry->dev_name, "uverbs-model");
    strcpy(entry->ibdev_path, device->sysfs);
  }
  pthread_spin_unlock(&lock);
  if (count) *count = found;
  return list;
}

void ibv_free_device_list(struct ibv_device** list) {
  free(list);
}

__be64 ibv_get_device_guid(struct ibv_device* which) {
  return guid_of(described_by(which));
}

int ibv_get_device_index(struct ibv_device* which) {
  return -1;
}

static int open_events(struct context* context) {
  static _Atomic unsigned opened;
  char name[32];
  snprintf(name, sizeof name, "%d-%u", getpid(), opened++);
  snprintf(context->events_path, sizeof context->events_path, EVENTS_PATH, fabric->folder,
           (unsigned)(context->device - fabric->devices), name);
  mkfifo(context->events_path, 0600);
  return open(context->events_path, O_RDWR | O_CLOEXEC);
}

// The context is not of the extended kind, so the header's inline functions fall back on the classic calls.
struct ibv_context* ibv_open_device(struct ibv_device* which) {
  struct device* device = described_by(which);
  if (device->absent) return FAIL(ENODEV);
  struct context* context = calloc(1, sizeof *context);
  context->device = device;
  context->generation = device->generation;
  context->verbs = (struct ibv_context){
      .device = which,
      .cmd_fd = -1,
      .async_fd = open_events(context),
      .num_comp_vectors = 1,
      .ops = {.poll_cq = poll_cq,
              .req_notify_cq = req_notify_cq,
              .post_send = post_send,
              .post_recv = post_recv,
              .post_srq_recv = post_srq_recv},
  };
  if (context->verbs.async_fd < 0) {
    free(context);
    return NULL;
  }
  device->open_handles++;
  return &context->verbs;
}

int ibv_close_device(struct ibv_context* context) {
  device_of(context)->open_handles--;
  unlink(((struct context*)context)->events_path);
  close(context->async_fd);
  free(context);
  return 0;
}

int ibv_get_async_event(struct ibv_context* context, struct ibv_async_event* event) {
  uint8_t type;
  if (read(context->async_fd, &type, 1) != 1) return -1;
  if (type == EVENTS_BROKEN) {
    // The descriptor stays readable for ever, and every read fails.
    if (write(context->async_fd, &type, 1) == 1) errno = EIO;
    return -1;
  }
  *event = (struct ibv_async_event){.event_type = type, .element.port_num = type != IBV_EVENT_DEVICE_FATAL};
  return 0;
}

int ibv_query_device(struct ibv_context* context, struct ibv_device_attr* attr) {
  if (is_dead(context)) return errno = EIO;
  const struct device* device = device_of(context);
  *attr = (struct ibv_device_attr){
      .fw_ver = "1",
      .node_guid = guid_of(device),
      .sys_image_guid = guid_of(device),
      .vendor_id = device->vendor,
      .max_mr_size = ~0ull,
      .page_size_cap = PAGE,
      .max_qp = MAX_QP,
      .max_qp_wr = device->max_requests,
      // The kernel has a limit for each direction, and reports the smaller.
      .max_sge = MIN(device->max_send_sge, device->max_receive_sge),
      .max_sge_rd = device->max_read_sge,
      .max_cq = MAX_CQ,
      .max_cqe = 1 << 22,
      .max_mr = MAX_MR,
      .max_pd = 1 << 20,
      .max_qp_rd_atom = 16,
      .max_qp_init_rd_atom = 16,
      .max_res_rd_atom = 16 * MAX_QP,
      .max_srq = MAX_QP,
      .max_srq_wr = device->max_requests,
      .max_srq_sge = device->max_receive_sge,
      .max_pkeys = device->pkey_count,
      .phys_port_cnt = 1,
  };
  return 0;
}

static int check_port(struct ibv_context* context, uint32_t port) {
  if (is_dead(context)) return errno = EIO;
  return port == 1 ? 0 : (errno = EINVAL);
}

int ibv_query_port(struct ibv_context* context, uint8_t port, struct _compat_ibv_port_attr* out) {
  if (check_port(context, port)) return errno;
  struct device* device = device_of(context);
  device->port_queries++;
  const bool up = device->down_since == NEVER;
  const struct ibv_port_attr attr = {
      .state = up ? IBV_PORT_ACTIVE : IBV_PORT_DOWN,
      .phys_state = up ? PHYSICALLY_UP : PHYSICALLY_POLLING,
      .max_mtu = IBV_MTU_4096,
      .active_mtu = __builtin_ctz(device->mtu / 128),
      .gid_tbl_len = device->gid_table_length,
      .max_msg_sz = device->max_message,
      .pkey_tbl_len = device->pkey_count,
      .lid = device->lid,
      .sm_lid = device->lid != 0,
      .max_vl_num = 1,
      .active_width = device->width,
      .active_speed = device->speed,
      .link_layer = device->link_layer,
      .flags = device->needs_grh ? IBV_QPF_GRH_REQUIRED : 0,
  };
  memcpy(out, &attr, offsetof(struct ibv_port_attr, port_cap_flags2));
  return 0;
}

const struct ibv_gid_entry* find_gid(const struct device* device, uint32_t index) {
  return index < device->gid_count ? &device->gids[index] : NULL;
}

int _ibv_query_gid_ex(struct ibv_context* context, uint32_t port, uint32_t index, struct ibv_gid_entry* entry,
                      uint32_t flags, size_t size) {
  if (check_port(context, port)) return errno;
  if (index >= device_of(context)->gid_table_length) return errno = EINVAL;
  const struct ibv_gid_entry* found = find_gid(device_of(context), index);
  if (!found) return errno = ENODATA;
  *entry = *found;
  return 0;
}

// An empty entry reads as zeros.
int ibv_query_gid(struct ibv_context* context, uint8_t port, int index, union ibv_gid* gid) {
  struct ibv_gid_entry entry = {0};
  const int error = _ibv_query_gid_ex(context, port, index, &entry, 0, sizeof entry);
  *gid = entry.gid;
  return error == 0 || error == ENODATA ? 0 : -1;
}

ssize_t _ibv_query_gid_table(struct ibv_context* context, struct ibv_gid_entry* entries, size_t most,
                             uint32_t flags, size_t size) {
  if (is_dead(context)) return -EIO;
  const struct device* device = device_of(context);
  if (most < device->gid_count) return -EINVAL;
  memcpy(entries, device->gids, device->gid_count * sizeof *entries);
  return device->gid_count;
}

int ibv_query_pkey(struct ibv_context* context, uint8_t port, int index, __be16* pkey) {
  const struct device* device = device_of(context);
  if (port != 1 || (uint32_t)index >= device->pkey_count) {
    errno = ENOENT;
    return -1;
  }
  *pkey = htobe16(device->pkeys[index]);
  return 0;
}

int ibv_fork_init(void) {
  return 0;
}

enum ibv_fork_status ibv_is_fork_initialized(void) {
  return IBV_FORK_UNNEEDED;
}
