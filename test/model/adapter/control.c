// The addon through which fabric.js builds a fabric, disturbs it and looks at it.
#include <arpa/inet.h>
#include <errno.h>
#include <net/if.h>
#include <node_api.h>
#include <string.h>
#include <sys/mman.h>

#include "fabric.h"

// Every function but `map` takes the mapped fabric first, and most take a device's index second.
struct call {
  napi_env env;
  napi_value args[3];
  struct fabric* fabric;
  struct device* device;
};

static struct call read_call(napi_env env, napi_callback_info info) {
  struct call call = {.env = env};
  size_t count = 3;
  uint32_t index;
  napi_get_cb_info(env, info, &count, call.args, NULL, NULL);
  napi_get_value_external(env, call.args[0], (void**)&call.fabric);
  if (call.fabric && napi_get_value_uint32(env, call.args[1], &index) == napi_ok) {
    call.device = &call.fabric->devices[index % MAX_DEVICES];
  }
  return call;
}

static int64_t to_number(napi_env env, napi_value value) {
  int64_t number = 0;
  napi_coerce_to_number(env, value, &value);
  napi_get_value_int64(env, value, &number);
  return number;
}

static napi_value field(napi_env env, napi_value object, const char* name) {
  napi_value value;
  napi_get_named_property(env, object, name, &value);
  return value;
}

static napi_value element(napi_env env, napi_value array, uint32_t index) {
  napi_value value;
  napi_get_element(env, array, index, &value);
  return value;
}

#define NUMBER(object, name) to_number(env, field(env, object, name))
#define TEXT(object, name, to) napi_get_value_string_utf8(env, field(env, object, name), to, sizeof to, NULL)

static void put(napi_env env, napi_value object, const char* name, double number) {
  napi_value value;
  napi_create_double(env, number, &value);
  napi_set_named_property(env, object, name, value);
}

static napi_value append_object(napi_env env, napi_value array) {
  napi_value object;
  napi_create_object(env, &object);
  napi_set_element(env, array, NUMBER(array, "length"), object);
  return object;
}

static napi_value put_array(napi_env env, napi_value object, const char* name) {
  napi_value array;
  napi_create_array(env, &array);
  napi_set_named_property(env, object, name, array);
  return array;
}

static void unmap(napi_env env, void* fabric, void* hint) {
  munmap(fabric, sizeof(struct fabric));
}

// map(folder, create)
static napi_value map(napi_env env, napi_callback_info info) {
  const struct call call = read_call(env, info);
  char folder[PATH_MAX / 2] = "";
  napi_get_value_string_utf8(env, call.args[0], folder, sizeof folder, NULL);
  struct fabric* fabric = map_fabric(folder, to_number(env, call.args[1]));
  napi_value result = NULL;
  if (fabric) {
    napi_create_external(env, fabric, unmap, NULL, &result);
  } else {
    napi_throw_error(env, NULL, strerror(errno));
  }
  return result;
}

// erase(fabric). The mapping would otherwise keep its memory until it is collected.
static napi_value erase(napi_env env, napi_callback_info info) {
  madvise(read_call(env, info).fabric, sizeof(struct fabric), MADV_REMOVE);
  return NULL;
}

// deviceCount(fabric)
static napi_value device_count(napi_env env, napi_callback_info info) {
  napi_value count;
  napi_create_uint32(env, read_call(env, info).fabric->device_count, &count);
  return count;
}

static void read_tables(napi_env env, napi_value description, struct device* device) {
  napi_value gids = field(env, description, "gids"), pkeys = field(env, description, "pkeys");
  device->gid_table_length = NUMBER(description, "gidTableLength");
  device->gid_count = MIN(NUMBER(gids, "length"), MAX_GIDS);
  for (uint32_t index = 0; index < device->gid_count; index++) {
    napi_value entry = element(env, gids, index);
    char address[INET6_ADDRSTRLEN] = "", netdev[IF_NAMESIZE] = "";
    TEXT(entry, "gid", address);
    TEXT(entry, "netdev", netdev);
    device->gids[index] = (struct ibv_gid_entry){
        .gid_index = index,
        .port_num = 1,
        .gid_type = NUMBER(entry, "type"),
        .ndev_ifindex = if_nametoindex(netdev),
    };
    inet_pton(AF_INET6, address, &device->gids[index].gid);
  }
  device->pkey_count = MIN(NUMBER(pkeys, "length"), MAX_PKEYS);
  for (uint32_t index = 0; index < device->pkey_count; index++) {
    device->pkeys[index] = to_number(env, element(env, pkeys, index));
  }
}

// addDevice(fabric, description)
static napi_value add_device(napi_env env, napi_callback_info info) {
  const struct call call = read_call(env, info);
  if (call.fabric->device_count == MAX_DEVICES) {
    napi_throw_error(env, NULL, "The fabric has no room for another device.");
    return NULL;
  }
  napi_value description = call.args[1];
  struct device* device = &call.fabric->devices[call.fabric->device_count];
  TEXT(description, "name", device->name);
  TEXT(description, "sysfs", device->sysfs);
  device->host = NUMBER(description, "host");
  device->network = NUMBER(description, "network");
  device->node_type = NUMBER(description, "nodeType");
  device->transport = NUMBER(description, "transport");
  device->vendor = NUMBER(description, "vendor");
  device->guid = NUMBER(description, "serial");
  device->link_layer = NUMBER(description, "linkLayer");
  device->lid = NUMBER(description, "lid");
  device->mtu = NUMBER(description, "mtu");
  device->speed = NUMBER(description, "speed");
  device->width = NUMBER(description, "width");
  device->gbps = NUMBER(description, "gbps");
  device->max_message = NUMBER(description, "maxMessage");
  device->max_requests = NUMBER(description, "maxRequests");
  device->max_send_sge = MIN(NUMBER(description, "maxSendSegments"), MAX_SGE);
  device->max_receive_sge = MIN(NUMBER(description, "maxReceiveSegments"), MAX_SGE);
  device->max_read_sge = MIN(NUMBER(description, "maxReadSegments"), MAX_SGE);
  device->max_inline = MIN(NUMBER(description, "maxInline"), MAX_INLINE);
  device->has_rc = NUMBER(description, "hasRc");
  device->needs_grh = NUMBER(description, "needsGrh");
  device->obeys_memlock = NUMBER(description, "obeysMemlock");
  device->is_mlx5 = NUMBER(description, "isMlx5");
  device->max_posted_reads = NUMBER(description, "maxPostedReads");
  device->relaxed_only = NUMBER(description, "relaxedOnly");
  device->checks_pair_access = NUMBER(description, "checksPairAccess");
  device->sets_errno = NUMBER(description, "setsErrno");
  read_tables(env, description, device);
  device->down_since = NEVER;
  call.fabric->device_count++;
  return NULL;
}

// setPort(fabric, device, up)
static napi_value change_port(napi_env env, napi_callback_info info) {
  const struct call call = read_call(env, info);
  call.device->bytes_until_cut = 0;
  set_port(call.fabric, call.device, to_number(env, call.args[2]), now_ns());
  return NULL;
}

// cutAfter(fabric, device, bytes)
static napi_value cut_after(napi_env env, napi_callback_info info) {
  const struct call call = read_call(env, info);
  call.device->bytes_until_cut = to_number(env, call.args[2]);
  return NULL;
}

// setPresent(fabric, device, present)
static napi_value set_present(napi_env env, napi_callback_info info) {
  const struct call call = read_call(env, info);
  if (to_number(env, call.args[2])) {
    call.device->absent = false;
  } else {
    fail_device(call.fabric, call.device);
  }
  return NULL;
}

static void list_regions(const struct call* call, napi_value array) {
  napi_env env = call->env;
  const uint32_t used = MIN(call->fabric->last_region + 1, MAX_MR);
  for (const struct region* region = call->fabric->regions; region < call->fabric->regions + used; region++) {
    if (!region->key || &call->fabric->devices[region->device] != call->device) continue;
    napi_value object = append_object(env, array);
    put(env, object, "pid", region->pid);
    put(env, object, "domain", region->pd);
    put(env, object, "address", (uintptr_t)region->address);
    put(env, object, "length", region->length);
    put(env, object, "access", region->access);
  }
}

static void describe_pair(napi_env env, napi_value object, const struct inbox* inbox) {
  put(env, object, "pid", inbox->pid);
  put(env, object, "domain", inbox->pd);
  put(env, object, "remoteNumber", inbox->remote_qpn);
  put(env, object, "access", inbox->access);
  put(env, object, "pkey", inbox->pkey);
  put(env, object, "maxInline", inbox->max_inline);
  put(env, object, "global", inbox->route.is_global);
  put(env, object, "gidIndex", inbox->route.grh.sgid_index);
  put(env, object, "trafficClass", inbox->route.grh.traffic_class);
  put(env, object, "serviceLevel", inbox->route.sl);
}

// observe(fabric, device)
static napi_value observe(napi_env env, napi_callback_info info) {
  const struct call call = read_call(env, info);
  const struct device* device = call.device;
  const uint32_t index = device - call.fabric->devices, used = MIN(call.fabric->last_inbox + 1, MAX_QP);
  napi_value result;
  napi_create_object(env, &result);
  napi_value pairs = put_array(env, result, "queuePairs");
  uint64_t out = device->bytes_out, in = device->bytes_in;
  for (const struct inbox* inbox = call.fabric->inboxes; inbox < call.fabric->inboxes + used; inbox++) {
    if (!inbox->qpn) continue;
    if (inbox->device == index) {
      describe_pair(env, append_object(env, pairs), inbox);
      out += inbox->bytes_out;
      in += inbox->bytes_in;
    }
    if (inbox->peer_device == index) {
      out += inbox->bytes_in;
      in += inbox->bytes_out;
    }
  }
  list_regions(&call, put_array(env, result, "regions"));
  put(env, result, "up", device->down_since == NEVER);
  put(env, result, "bytesOut", out);
  put(env, result, "bytesIn", in);
  put(env, result, "portQueries", device->port_queries);
  put(env, result, "registrations", device->registrations);
  put(env, result, "openHandles", device->open_handles);
  return result;
}

NAPI_MODULE_INIT() {
  const napi_property_descriptor functions[] = {
      {.utf8name = "map", .method = map},
      {.utf8name = "erase", .method = erase},
      {.utf8name = "deviceCount", .method = device_count},
      {.utf8name = "addDevice", .method = add_device},
      {.utf8name = "setPort", .method = change_port},
      {.utf8name = "cutAfter", .method = cut_after},
      {.utf8name = "setPresent", .method = set_present},
      {.utf8name = "observe", .method = observe},
  };
  napi_define_properties(env, exports, sizeof functions / sizeof *functions, functions);
  return exports;
}
