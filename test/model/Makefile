NODE_PREFIX ?= /usr
FLAGS = -std=gnu11 -D_GNU_SOURCE -O2 -g -Wall -Wextra -Wno-unused-parameter -Werror -fPIC -shared
HEADERS = $(wildcard adapter/*.h)

all: build/model.so build/control.node

# Link-time optimisation makes the many files as fast as one. -Bsymbolic keeps the model's calls to itself
# away from the fault library, which may stand in front of it.
build/model.so: $(filter-out adapter/control.c,$(wildcard adapter/*.c)) $(HEADERS) adapter/exports.map | build
	$(CC) $(FLAGS) -flto -o $@ $(filter %.c,$^) -Wl,-Bsymbolic,--version-script=adapter/exports.map -pthread

build/control.node: adapter/control.c adapter/fabric.c $(HEADERS) | build
	$(CC) $(FLAGS) -fvisibility=hidden -I"$(NODE_PREFIX)/include/node" -o $@ $(filter %.c,$^)

build:
	mkdir -p $@
