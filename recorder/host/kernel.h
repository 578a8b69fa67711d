/* The running kernel and its modules, as objects. Nothing is read until they are hit. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "recorder/core/objects.h"
#include "recorder/host/kallsyms.h"

struct kernel_module {
	struct range range;
	const char *name;
	struct object *object; /* once it was hit */
	bool is_live;	       /* and not still starting, or leaving */
	bool is_gone;	       /* and other code may have its addresses */
};

struct module_list {
	struct buffer text; /* the names point into it */
	struct kernel_module *at;
	size_t len, cap;
};

/* Names, which a thread reads. */
struct kernel_names {
	pthread_t loader;
	bool is_loading;
	atomic_bool is_loaded;
	struct kallsyms symbols;
};

/* One that was loaded after the kernel's names were read. */
struct late_module {
	struct kernel_module module;
	uint64_t since; /* before this time, another module may have had its addresses */
	struct object_record record; /* once it was hit */
	struct kernel_names names;
	char name[];
};

struct running_kernel {
	struct objects *objects;
	const struct store *store;
	bool may_write;

	struct object *object;
	struct module_list modules;
	uint64_t modules_checked_at, module_left_at;
	struct cookie module_hash;
	struct kernel_names names;
	VEC(struct late_module *) late;
};

/* The object that held a kernel address at that time. */
struct object *kernel_object(struct running_kernel *kernel, uint64_t address, uint64_t time,
			     struct error *err);
/* False while names are being read, unless `wait`. */
bool kernel_names_are_ready(struct running_kernel *kernel, bool wait);
/* Once they are ready: the table that has the names of that object. */
const struct kallsyms *kernel_symbols(const struct running_kernel *kernel,
				      const struct object *object);
void kernel_free(struct running_kernel *kernel);

/* Whether that very module is loaded, and starts there. */
bool kernel_has_module(const char *name, uint64_t start, const struct cookie *build_id);
