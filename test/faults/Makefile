NODE_PREFIX ?= /usr
FLAGS = -std=gnu11 -D_GNU_SOURCE -O2 -g -Wall -Wextra -Werror -fPIC -shared

all: build/faults.so build/test-addon.node build/no-netlink build/file-calls.so

# libibverbs must be loaded with the library, or RTLD_NEXT would find nothing.
build/faults.so: registrations.c queue-pairs.c preload.h | build
	$(CC) $(FLAGS) -o $@ $(filter %.c,$^) -Wl,--no-as-needed -libverbs -ldl -pthread

build/test-addon.node: test-addon.c | build
	$(CC) $(FLAGS) -I"$(NODE_PREFIX)/include/node" -o $@ $< -ldl

build/file-calls.so: file-calls.c | build
	$(CC) $(FLAGS) -o $@ $< -ldl

build/no-netlink: no-netlink.c | build
	$(CC) $(filter-out -shared,$(FLAGS)) -o $@ $<

build:
	mkdir -p $@
