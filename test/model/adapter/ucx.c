// What UCX tries and does without, and the device node that it wants to see.
#include <fcntl.h>
#include <sys/stat.h>

#include "adapter.h"

int ibv_query_ece(struct ibv_qp* qp, struct ibv_ece* ece) {
  return errno = EOPNOTSUPP;
}

int ibv_query_port_speed(struct ibv_context* context, uint32_t port, uint64_t* speed) {
  return errno = EOPNOTSUPP;
}

struct ibv_mr* ibv_reg_dmabuf_mr(struct ibv_pd* pd, uint64_t offset, size_t length, uint64_t iova, int fd,
                                 int access) {
  return FAIL(EOPNOTSUPP);
}

struct ibv_ah* ibv_create_ah(struct ibv_pd* pd, struct ibv_ah_attr* attr) {
  return calloc(1, sizeof(struct ibv_ah));
}

int ibv_destroy_ah(struct ibv_ah* ah) {
  free(ah);
  return 0;
}

static const char* redirect(const char* path) {
  return strcmp(path, "/dev/infiniband/uverbs-model") == 0 ? "/dev/null" : path;
}

int access(const char* path, int mode) {
  return faccessat(AT_FDCWD, redirect(path), mode, 0);
}

int stat(const char* path, struct stat* out) {
  return fstatat(AT_FDCWD, redirect(path), out, 0);
}

// What `stat` was called before glibc 2.33.
int __xstat(int version, const char* path, struct stat* out) {
  return stat(path, out);
}
