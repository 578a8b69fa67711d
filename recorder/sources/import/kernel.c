#include "recorder/sources/import/kernel.h"

#include "dso/elf/file.h"
#include "dso/resolve/resolver.h"

#define IMAGE_PREFIX "[kernel.kallsyms]"

static void remove_parts(struct imported_kernel *kernel, struct range range)
{
	size_t end = ranges_rank(&kernel->parts, range.end - 1), first = end;
	struct kernel_part *at = kernel->parts.at;

	while (first && at[first - 1].range.end > range.start)
		first--;
	if (first == end)
		return;
	memmove(at + first, at + end, (kernel->parts.len - end) * sizeof(*at));
	kernel->parts.len -= end - first;
}

static bool insert_part(struct imported_kernel *kernel, struct kernel_part part)
{
	struct kernel_part *at;
	size_t rank;

	remove_parts(kernel, part.range);
	part.name = pool_string(&kernel->header->strings, part.name);
	if (!part.name || !vec_reserve(&kernel->parts, kernel->parts.len + 1))
		return false;
	rank = ranges_rank(&kernel->parts, part.range.start);
	at = kernel->parts.at + rank;
	memmove(at + 1, at, (kernel->parts.len++ - rank) * sizeof(*at));
	*at = part;
	return true;
}

/* From "/lib/modules/6.1/snd-pcm.ko.xz" or "[snd_pcm]", as the kernel spells it. */
static struct path module_name(const char *path)
{
	const char *base = path_base(path) + (path[0] == '[' && !strchr(path, '/'));
	struct path name = path_printf("%.*s", (int)strcspn(base, ".]"), base);

	for (char *dash = name.text; (dash = strchr(dash, '-'));)
		*dash = '_';
	return name;
}

/* The offset of the image's mapping is the address of the symbol that its name ends in. */
static bool map_image(struct imported_kernel *kernel, const struct mapping *mapping)
{
	const char *symbol = mapping->name + strlen(IMAGE_PREFIX);

	if (kernel->image.object)
		return true;
	if (mapping->build_id.len)
		kernel->header->kernel_build_id = mapping->build_id;
	kernel->image = (struct kernel_part){
		.range = { .start = mapping->offset, .end = mapping->range.end },
		.kind = PART_IMAGE,
		.name = pool_string(&kernel->header->strings, symbol),
		.build_id = kernel->header->kernel_build_id,
	};
	return kernel->image.name;
}

bool imported_kernel_map(struct imported_kernel *kernel, const struct mapping *mapping)
{
	const struct cookie *listed = perf_header_build_id(kernel->header, mapping->name);
	struct path name = module_name(mapping->name);
	struct kernel_part module = { .range = mapping->range,
				      .kind = PART_MODULE,
				      .name = name.text,
				      .build_id = mapping->build_id };

	if (starts_with(mapping->name, IMAGE_PREFIX))
		return map_image(kernel, mapping);
	if (!module.range.start || module.range.start == module.range.end)
		return true;
	if (listed && !module.build_id.len)
		module.build_id = *listed;
	return insert_part(kernel, module);
}

bool imported_kernel_function(struct imported_kernel *kernel, struct range range, const char *name)
{
	if (range.start >= range.end)
		return true;
	remove_parts(kernel, range);
	return !name ||
	       insert_part(kernel, (struct kernel_part){
					   .range = range, .kind = PART_FUNCTION, .name = name });
}

static bool try_symbols(struct imported_kernel *kernel, const char *path)
{
	kallsyms_free(&kernel->image_symbols);
	kernel->symbols_base = kallsyms_read(&kernel->image_symbols, path, "", kernel->image.name);
	return kernel->symbols_base;
}

/* The list may be of another boot of that kernel, which moves the image as a whole. */
static bool find_image_symbols(struct imported_kernel *kernel)
{
	const struct cookie *build_id = &kernel->image.build_id;
	struct cookie running = kernel_build_id("");

	return build_id->len && kernel->image.range.start &&
	       (try_symbols(kernel, perf_cache_path(build_id, "kallsyms").text) ||
		(cookie_equal(build_id, &running) && try_symbols(kernel, KALLSYMS)));
}

/* Modules come and go, so a list that perf has kept shows nothing about them. */
static bool find_module_symbols(struct imported_kernel *kernel, const struct kernel_part *module)
{
	if (!kernel_has_module(module->name, module->range.start, &module->build_id)) {
		kernel->has_nameless_module = true;
		return false;
	}
	if (!kernel->has_module_symbols)
		kallsyms_read(&kernel->module_symbols, KALLSYMS, NULL, NULL);
	kernel->has_module_symbols = true;
	return true;
}

static bool remember_function(struct imported_kernel *kernel, const struct kernel_part *part)
{
	const struct kernel_part *copy =
		arena_copy(&kernel->header->strings.arena, part, sizeof(*part));

	return copy && map_put_pointer(&kernel->functions, part->object->record.id, 0, copy);
}

static bool add_object(struct imported_kernel *kernel, struct kernel_part *part, struct error *err)
{
	struct path name = path_printf("[%s]", part->kind == PART_MODULE       ? part->name :
					       part->kind == PART_IMAGE	       ? "kernel" :
					       starts_with(part->name, "bpf_") ? "bpf" :
										 "trampoline");
	bool has_names = part->kind == PART_IMAGE  ? find_image_symbols(kernel) :
			 part->kind == PART_MODULE ? find_module_symbols(kernel, part) :
						     true;
	struct object_record record = {
		.kind = part->kind == PART_IMAGE ? OBJECT_KERNEL : OBJECT_MODULE,
		.flags = has_names ? OBJECT_EMBEDDED : 0,
		.path = name.text,
		.identity.cookies.build_id = part->build_id,
		.base = part->range.start,
	};

	part->object = objects_add(kernel->objects, &record, err);
	return part->object &&
	       (part->kind != PART_FUNCTION || remember_function(kernel, part) || fail_memory(err));
}

struct object *imported_kernel_object(struct imported_kernel *kernel, uint64_t address,
				      struct error *err)
{
	static const struct object_record outside = { .kind = OBJECT_ANONYMOUS,
						      .path = "[unknown module]" };
	struct kernel_part *part = ranges_find(&kernel->parts, address);

	if (!part && (!kernel->image.range.start || range_holds(kernel->image.range, address)))
		part = &kernel->image;
	if (part)
		return part->object || add_object(kernel, part, err) ? part->object : NULL;
	kernel->outside = kernel->outside ?: objects_add(kernel->objects, &outside, err);
	return kernel->outside;
}

const char *imported_kernel_name(const struct imported_kernel *kernel, const struct object *object,
				 uint64_t address, struct range *range)
{
	const struct kernel_part *function =
		map_get_pointer(&kernel->functions, object->record.id, 0);
	uint64_t shift = kernel->symbols_base - object->record.base;
	const char *name;

	if (function) {
		*range = function->range;
		return function->name;
	}
	if (object->record.kind == OBJECT_MODULE)
		return kallsyms_find(&kernel->module_symbols, address, range);
	name = kallsyms_find(&kernel->image_symbols, address + shift, range);
	if (name)
		*range = (struct range){ .start = range->start - shift, .end = range->end - shift };
	return name;
}

bool imported_kernel_write_caveats(const struct imported_kernel *kernel, struct pipeline *pipeline,
				   struct error *err)
{
	const struct kernel_part *image = &kernel->image;
	struct path why = path_printf(
		"the kernel's frames stay addresses: the symbols of build-id %s are neither in "
		"perf's ~/.debug nor to be had from the running kernel ('perf archive' carries them)",
		cookie_hex(&image->build_id).text);

	if (!image->build_id.len)
		why = path_printf(
			"the kernel's frames stay addresses, as perf.data has no build-id "
			"to show which kernel it was ('perf record --buildid-mmap' keeps one)");
	/* Of a kernel whose addresses were hidden, readers tell by themselves. */
	if (image->object && image->range.start && !kernel->symbols_base &&
	    !pipeline_caveat(pipeline, "", why.text, err))
		return false;
	return !kernel->has_nameless_module ||
	       pipeline_caveat(
		       pipeline, "",
		       "frames in kernel modules stay addresses, unless that very module is "
		       "loaded at the same place when perf.data is converted",
		       err);
}

void imported_kernel_free(struct imported_kernel *kernel)
{
	vec_free(&kernel->parts);
	map_free(&kernel->functions);
	kallsyms_free(&kernel->image_symbols);
	kallsyms_free(&kernel->module_symbols);
}
