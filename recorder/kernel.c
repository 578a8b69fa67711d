#include "recorder/kernel.h"

#include "dso/hash.h"
#include "dso/probe_cache/saved.h"

static struct object *add_object(struct kernel *kernel, struct object_record record,
				 struct cookie build_id, struct error *err)
{
	record.identity.cookies.build_id = build_id;
	record.flags = OBJECT_EMBEDDED;
	return objects_add(kernel->objects, &record, err);
}

static void module_list_free(struct module_list *list)
{
	buffer_free(&list->text);
	vec_free(list);
}

/* A line is "NAME SIZE USERS DEPENDENTS STATE ADDRESS". */
static bool read_modules(struct module_list *list)
{
	read_file("/proc/modules", &list->text);
	for (char *rest = list->text.len ? (char *)list->text.at : NULL; rest;) {
		char *line = strsep(&rest, "\n");
		struct module module = { .name = strsep(&line, " ") };
		const char *address = line ? strstr(line, " 0x") : NULL;

		if (!address || !(module.range.start = strtoull(address, NULL, 16)))
			continue;
		module.range.end = module.range.start + strtoull(line, NULL, 10);
		if (!vec_push(list, module))
			return false;
	}
	vec_sort(list, range_compare);
	return true;
}

bool kernel_has_module(const char *name, uint64_t start, const struct cookie *build_id)
{
	AUTO(module_list_free) struct module_list list = { 0 };
	const struct module *module = read_modules(&list) ? ranges_find(&list, start) : NULL;
	struct cookie loaded;

	if (!module || module->range.start != start || !streq(module->name, name))
		return false;
	loaded = kernel_build_id(name);
	return build_id->len && cookie_equal(&loaded, build_id);
}

static bool take_modules(struct kernel *kernel)
{
	AUTO(buffer_free) struct buffer summary = { 0 };

	if (!read_modules(&kernel->modules))
		return false;
	vec_each (module, &kernel->modules) {
		buffer_string(&summary, module->name);
		buffer_bytes(&summary, &module->range, sizeof(module->range));
	}
	kernel->module_hash = hash_bytes(summary.at, summary.len);
	return !summary.failed;
}

/* A module that is still there now was there for every sample so far. */
static bool check_modules(struct kernel *kernel)
{
	AUTO(module_list_free) struct module_list now = { 0 };

	kernel->modules_checked_at = monotonic_ns();
	if (!read_modules(&now))
		return false;
	vec_each (module, &kernel->modules) {
		const struct module *same = ranges_find(&now, module->range.start);

		if (module->is_gone ||
		    (same && !range_compare(same, module) && streq(same->name, module->name)))
			continue;
		module->is_gone = true;
		module->object = NULL;
	}
	return true;
}

static void *load_symbols(void *argument)
{
	struct kernel *kernel = argument;

	kallsyms_load(&kernel->symbols, kernel->store, kernel->may_write, &kernel->module_hash);
	kernel->is_loaded = true;
	return NULL;
}

static bool start(struct kernel *kernel, struct error *err)
{
	struct object_record record = { .kind = OBJECT_KERNEL,
					.path = "[kernel]",
					.base = kallsyms_text_start() };

	if (!take_modules(kernel))
		return fail_memory(err);
	kernel->object = add_object(kernel, record, kernel_build_id(""), err);
	if (!kernel->object || !record.base)
		return kernel->object;
	kernel->is_loading = !pthread_create(&kernel->loader, NULL, load_symbols, kernel);
	if (!kernel->is_loading)
		load_symbols(kernel);
	return true;
}

static struct object *add_module(struct kernel *kernel, const struct module *module,
				 struct error *err)
{
	struct path name = path_printf("[%s]", module->name);
	struct object_record record = { .kind = OBJECT_MODULE,
					.path = name.text,
					.base = module->range.start };

	if (module->is_gone)
		return objects_add(kernel->objects,
				   &(struct object_record){ .kind = OBJECT_ANONYMOUS,
							    .path = "[unknown module]" },
				   err);
	return add_object(kernel, record, kernel_build_id(module->name), err);
}

struct object *kernel_object(struct kernel *kernel, uint64_t address, uint64_t time,
			     struct error *err)
{
	const struct elsewhere *elsewhere = kernel->objects->elsewhere;
	struct module *module;

	if (elsewhere)
		return elsewhere->kernel_object(elsewhere->context, address, err);
	if (!kernel->object && !start(kernel, err))
		return NULL;
	module = ranges_find(&kernel->modules, address);
	if (!module)
		return kernel->object;
	if (time > kernel->modules_checked_at && !check_modules(kernel)) {
		error_set(err, "out of memory");
		return NULL;
	}
	if (!module->object)
		module->object = add_module(kernel, module, err);
	return module->object;
}

const struct kallsyms *kernel_symbols(struct kernel *kernel, bool wait)
{
	if (kernel->is_loading) {
		if (!wait && !kernel->is_loaded)
			return NULL;
		pthread_join(kernel->loader, NULL);
		kernel->is_loading = false;
	}
	return &kernel->symbols;
}

void kernel_free(struct kernel *kernel)
{
	kernel_symbols(kernel, true);
	kallsyms_free(&kernel->symbols);
	module_list_free(&kernel->modules);
}
