#include "recorder/host/kernel.h"

#include "dso/elf/file.h"
#include "dso/elf/hash.h"

/* No module lies this near the start of the kernel's code. */
#define SURELY_IMAGE (16 * MIB)

static struct object *add_object(struct running_kernel *kernel, struct object_record record,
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
		struct kernel_module module = { .name = strsep(&line, " ") };
		const char *address = line ? strstr(line, " 0x") : NULL;

		if (!address || !(module.range.start = strtoull(address, NULL, 16)))
			continue;
		module.is_live = strstr(line, " Live ");
		module.range.end = module.range.start + strtoull(line, NULL, 10);
		if (!vec_push(list, module))
			return false;
	}
	vec_sort(list, range_compare);
	return true;
}

bool kernel_has_module(const char *name, uint64_t start, const struct cookie *build_id)
{
	AUTO(module_list_free) struct module_list list = {};
	const struct kernel_module *module = read_modules(&list) ? ranges_find(&list, start) : NULL;
	struct cookie loaded;

	if (!module || module->range.start != start || !streq(module->name, name))
		return false;
	loaded = kernel_build_id(name);
	return build_id->len && cookie_equal(&loaded, build_id);
}

static bool take_modules(struct running_kernel *kernel)
{
	AUTO(buffer_free) struct buffer summary = {};

	if (!read_modules(&kernel->modules))
		return false;
	vec_each (module, &kernel->modules) {
		buffer_string(&summary, module->name);
		buffer_bytes(&summary, &module->range, sizeof(module->range));
	}
	kernel->module_hash = hash_bytes(summary.at, summary.len);
	return !summary.failed;
}

static bool is_same_module(const struct kernel_module *a, const struct kernel_module *b)
{
	return a && a->range.start == b->range.start && streq(a->name, b->name);
}

/* A module that is still there now was there for every sample so far. */
static void check_module(struct running_kernel *kernel, struct kernel_module *module,
			 const struct module_list *now)
{
	if (module->is_gone || is_same_module(ranges_find(now, module->range.start), module))
		return;
	module->is_gone = true;
	module->object = NULL;
	kernel->module_left_at = kernel->modules_checked_at;
}

/* The one that is there, or else one that was; NULL if none is known. `*late` is set to match. */
static struct kernel_module *find_module(struct running_kernel *kernel, uint64_t address,
					 uint64_t time, struct late_module **late)
{
	struct kernel_module *best = ranges_find(&kernel->modules, address);

	*late = NULL;
	/* The size that /proc gives may reach into the next module. */
	vec_each (each, &kernel->late) {
		struct kernel_module *module = &(*each)->module;

		if (!range_holds(module->range, address) || time < (*each)->since ||
		    (best && !best->is_gone && best->range.start > module->range.start))
			continue;
		best = module;
		*late = *each;
	}
	return best;
}

static bool add_if_new(struct running_kernel *kernel, const struct kernel_module *module)
{
	struct late_module *late;
	const struct kernel_module *known =
		find_module(kernel, module->range.start, UINT64_MAX, &late);

	if (!module->is_live || (is_same_module(known, module) && !known->is_gone))
		return true;
	late = calloc(1, sizeof(*late) + strlen(module->name) + 1);
	if (!late || !vec_push(&kernel->late, late)) {
		free(late);
		return false;
	}
	late->module = *module;
	late->module.name = memcpy(late->name, module->name, strlen(module->name));
	late->since = kernel->module_left_at;
	return true;
}

static bool check_modules(struct running_kernel *kernel)
{
	AUTO(module_list_free) struct module_list now = {};

	kernel->modules_checked_at = monotonic_ns();
	if (!read_modules(&now))
		return false;
	vec_each (module, &kernel->modules)
		check_module(kernel, module, &now);
	vec_each (late, &kernel->late)
		check_module(kernel, &(*late)->module, &now);
	vec_each (module, &now)
		if (!add_if_new(kernel, module))
			return false;
	return true;
}

static void *load_symbols(void *argument)
{
	struct running_kernel *kernel = argument;

	kallsyms_load(&kernel->names.symbols, kernel->store, kernel->may_write,
		      &kernel->module_hash);
	kernel->names.is_loaded = true;
	return NULL;
}

/* Its names count only if it is still the same one after they were read. */
static void *load_module_symbols(void *argument)
{
	struct late_module *late = argument;
	const struct object_record *record = &late->record;

	kallsyms_read(&late->names.symbols, KALLSYMS, path_printf("[%s]", late->name).text, NULL);
	if (!kernel_has_module(late->name, record->base, &record->identity.cookies.build_id))
		kallsyms_free(&late->names.symbols);
	late->names.is_loaded = true;
	return NULL;
}

static void start_loading(struct kernel_names *names, void *(*load)(void *), void *argument)
{
	names->is_loading = !pthread_create(&names->loader, NULL, load, argument);
	if (!names->is_loading)
		load(argument);
}

static bool start(struct running_kernel *kernel, struct error *err)
{
	struct object_record record = { .kind = OBJECT_KERNEL,
					.path = "[kernel]",
					.base = kallsyms_text_start() };

	if (!take_modules(kernel))
		return fail_memory(err);
	kernel->object = add_object(kernel, record, kernel_build_id(""), err);
	if (!kernel->object || !record.base)
		return kernel->object;
	start_loading(&kernel->names, load_symbols, kernel);
	return true;
}

static struct object *add_module(struct running_kernel *kernel, const struct kernel_module *module,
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

struct object *kernel_object(struct running_kernel *kernel, uint64_t address, uint64_t time,
			     struct error *err)
{
	struct late_module *late;
	struct kernel_module *module;

	if (!kernel->object && !start(kernel, err))
		return NULL;
	if (address - kernel->object->record.base < SURELY_IMAGE ||
	    (!kernel->object->record.base && !kernel->modules.len))
		return kernel->object;
	if (time > kernel->modules_checked_at && !check_modules(kernel)) {
		error_set_memory(err);
		return NULL;
	}
	module = find_module(kernel, address, time, &late);
	if (!module || module->object)
		return module ? module->object : kernel->object;
	module->object = add_module(kernel, module, err);
	if (module->object && late && !module->is_gone) {
		late->record = module->object->record;
		start_loading(&late->names, load_module_symbols, late);
	}
	return module->object;
}

static bool are_ready(struct kernel_names *names, bool wait)
{
	if (names->is_loading && (wait || names->is_loaded)) {
		pthread_join(names->loader, NULL);
		names->is_loading = false;
	}
	return !names->is_loading;
}

bool kernel_names_are_ready(struct running_kernel *kernel, bool wait)
{
	vec_each (late, &kernel->late)
		if (!are_ready(&(*late)->names, wait))
			return false;
	return are_ready(&kernel->names, wait);
}

const struct kallsyms *kernel_symbols(const struct running_kernel *kernel,
				      const struct object *object)
{
	vec_each (late, &kernel->late)
		if ((*late)->record.id == object->record.id)
			return &(*late)->names.symbols;
	return &kernel->names.symbols;
}

void kernel_free(struct running_kernel *kernel)
{
	kernel_names_are_ready(kernel, true);
	vec_each (late, &kernel->late) {
		kallsyms_free(&(*late)->names.symbols);
		free(*late);
	}
	vec_free(&kernel->late);
	kallsyms_free(&kernel->names.symbols);
	module_list_free(&kernel->modules);
}
