#include "reader/views/annotate/code.h"

#include <inttypes.h>

#include "base/io.h"
#include "base/parking.h"
#include "dso/symbolize/demangle.h"
#include "dso/symbolize/symbolizer.h"
#include "reader/profile/vdso.h"

/* A damaged symbol may claim any size. */
#define LARGEST_FUNCTION (16 * MIB)

struct dso_code {
	struct profile *profile;
	const struct binary *binary;
	struct resolution vdso;
	struct symbolizer *symbolizer; /* NULL if there is no file */
	int fd;
	struct elf_file elf; /* closed if no file has the code */
	struct map md5s;     /* by pooled path */
	struct map names;    /* by the symbolizer's spelling, to the plain name, pooled */
	struct arena arena;
};

/* The work on one function. */
struct code_scan {
	struct dso_code *code;
	struct annotation *annotation;
	const struct inline_frame *model; /* any of the function's */
	struct ranges ranges;
	struct places places;
	struct error trouble; /* why some code was not decoded */
	struct error *err;
};

static bool open_files(struct dso_code *code, struct error *err)
{
	struct resolution *resolution = (struct resolution *)&code->binary->resolution;
	struct dso_files files = { .binary = -1, .debug = -1, .label = "" };

	if (code->binary->record.kind == OBJECT_VDSO) {
		if (!profile_find_vdso(code->profile, code->binary, &code->vdso, err))
			return false;
		files.binary = code->vdso.binary.fd;
	} else if (resolution_path(resolution)) {
		files = resolution_files(resolution);
	}
	if (files.binary < 0 && files.debug < 0)
		return true;
	code->fd = parked_open(files.binary);
	if (code->fd >= 0 && !elf_file_open(&code->elf, code->fd, err) && err->is_memory)
		return false;
	return (code->symbolizer = symbolizer_open(&files, NAME_INLINES, &silent_listener, err));
}

struct dso_code *code_open(struct annotator *annotator, const struct dso *dso, struct error *err)
{
	struct dso_code *code = map_get_pointer(&annotator->codes, (uintptr_t)dso, 0);

	if (code)
		return code;
	code = arena_alloc(&annotator->profile->trace.strings.arena, sizeof(*code));
	if (!code) {
		error_set_memory(err);
		return NULL;
	}
	*code = (struct dso_code){ .profile = annotator->profile, .binary = dso->binary, .fd = -1 };
	if (open_files(code, err) &&
	    (map_put_pointer(&annotator->codes, (uintptr_t)dso, 0, code) || fail_memory(err)))
		return code;
	code_close(code);
	return NULL;
}

void code_close(struct dso_code *code)
{
	symbolizer_close(code->symbolizer);
	close_fd(&code->fd);
	if (code->elf.elf)
		elf_file_close(&code->elf);
	resolution_free(&code->vdso);
	map_free(&code->md5s);
	map_free(&code->names);
	arena_free(&code->arena);
}

struct cookie code_source_md5(const struct dso_code *code, const char *path)
{
	const struct cookie *md5 = map_get_pointer(&code->md5s, (uintptr_t)path, 0);

	return md5 ? *md5 : (struct cookie){};
}

/* As the profile spells it, with or without parameters. NULL when out of memory. */
static const char *spell(struct dso_code *code, const char *linker_name, bool with_parameters)
{
	const char *kept = map_get_pointer(&code->names, (uintptr_t)linker_name, with_parameters);
	AUTO_FREE char *name = NULL;

	if (kept)
		return kept;
	name = with_parameters ? name_signature(linker_name) : name_plain(linker_name);
	kept = name ? pool_string(&code->profile->trace.strings, name) : NULL;
	return kept && map_put_pointer(&code->names, (uintptr_t)linker_name, with_parameters,
				       kept) ?
		       kept :
		       NULL;
}

/* By the rules of reader/profile/functions.c. */
static bool is_of_function(struct code_scan *scan, const struct place *place)
{
	const struct function *function = scan->annotation->function;
	const char *signature;

	if (function->is_unnamed || !*place->function)
		return function->is_unnamed && !*place->function &&
		       place->entry == scan->model->place.entry;
	if (spell(scan->code, place->function, false) != function->name ||
	    !streq(place->unit, function->unit))
		return false;
	signature = spell(scan->code, place->function, true);
	return !*function->signature || signature == function->signature ||
	       (signature == function->name && *function->detail != '(');
}

static bool note_md5(struct code_scan *scan, uint64_t address, const char *path)
{
	struct dso_code *code = scan->code;
	AUTO_VEC struct dwarf_sources sources = {};
	struct cookie *md5;
	bool done;

	if (map_get(&code->md5s, (uintptr_t)path, 0))
		return true;
	md5 = arena_alloc(&code->arena, sizeof(*md5));
	done = md5 && symbolizer_sources(code->symbolizer, address, &sources, scan->err);
	vec_each (source, &sources)
		if (streq(source->path, path))
			*md5 = source->md5;
	return done && map_put_pointer(&code->md5s, (uintptr_t)path, 0, md5);
}

/*
 * Looks the address up, and adds its line if it is of the function. `depth` is then that of the
 * function's innermost place plus 1, and else 0. False when out of memory.
 */
static bool visit(struct code_scan *scan, uint64_t address, size_t *depth)
{
	struct dso_code *code = scan->code;
	struct places *places = &scan->places;
	struct place *place;

	if (!symbolizer_lookup(code->symbolizer, address, places, scan->err))
		return false;
	if (code->profile->options->no_inline)
		places->len = MIN(places->len, 1);
	for (*depth = places->len; *depth && !is_of_function(scan, &places->at[*depth - 1]);)
		--*depth;
	if (!*depth)
		return true;
	place = &places->at[*depth - 1];
	return place_keep(place, &code->profile->trace.strings) &&
	       note_md5(scan, address, place->file) && annotation_add_line(scan->annotation, place);
}

static bool name_target(struct code_scan *scan, uint64_t address, struct instruction *instruction)
{
	struct dso_code *code = scan->code;
	const struct place *place;

	vec_each (range, &scan->ranges)
		if (range_holds(*range, address) && range_holds(*range, instruction->range.start) &&
		    address != range->start)
			return true;
	if (!symbolizer_lookup(code->symbolizer, address, &scan->places, scan->err))
		return false;
	place = scan->places.len ? scan->places.at : NULL;
	if (!place || !*place->function)
		return true;
	instruction->target = spell(code, place->function, false);
	if (instruction->target && name_part_suffix(place->function))
		instruction->target =
			arena_printf(&scan->annotation->arena, "%s%.5s", instruction->target,
				     name_part_suffix(place->function));
	return instruction->target;
}

static bool add_instruction(struct code_scan *scan, const struct decoded_instruction *decoded)
{
	struct instruction instruction = { .range = decoded->range };
	const struct places *places = &scan->places;
	size_t depth;

	if (!visit(scan, decoded->range.start, &depth))
		return false;
	if (!depth)
		return true;
	instruction.text = arena_string(&scan->annotation->arena, decoded->text);
	instruction.path = places->at[depth - 1].file;
	instruction.line = places->at[depth - 1].line;
	instruction.symbol = places->at[0].function;
	instruction.is_copy = depth > 1 && !is_of_function(scan, &places->at[0]);
	if (depth < places->len)
		instruction.inlined = spell(scan->code, vec_last(places)->function, false);
	return instruction.text &&
	       (!decoded->target || name_target(scan, decoded->target, &instruction)) &&
	       vec_push(&scan->annotation->instructions, instruction);
}

static bool decode(const struct dso_code *code, const struct objdump_options *options,
		   struct range range, struct disassembly *out, struct error *why)
{
	size_t size = range.end - range.start;
	AUTO(buffer_free) struct buffer buffer = {};
	uint8_t *bytes = buffer_room(&buffer, size);
	uint64_t offset;

	if (!code->elf.elf)
		return fail(why,
			    "only the debug file of %s was found, and that has no code; "
			    "name the binary's directory with --search DIR",
			    code->binary->dso->base_name);
	if (!bytes)
		return fail_memory(why);
	if (!loads_offset(code->elf.loads, range.start, &offset) ||
	    !read_at(code->fd, bytes, size, offset))
		return fail(why, "the code at 0x%" PRIx64 " cannot be read from the file",
			    range.start);
	return objdump_run(options, &code->elf.header, cursor_over(bytes, size), range.start, out,
			   why);
}

static bool read_range(struct code_scan *scan, const struct objdump_options *options,
		       struct range range)
{
	AUTO(disassembly_free) struct disassembly disassembly = {};
	size_t depth;

	if (!*scan->trouble.text &&
	    decode(scan->code, options, range, &disassembly, &scan->trouble)) {
		*scan->trouble.text = '\0';
		vec_each (decoded, &disassembly.instructions)
			if (!add_instruction(scan, decoded))
				return false;
		return true;
	}
	if (scan->trouble.is_memory)
		return false;
	/* Lines need no disassembler. */
	for (uint64_t address = range.start; address < range.end; address++)
		if (!visit(scan, address, &depth))
			return false;
	return true;
}

static bool find_ranges(struct code_scan *scan)
{
	const struct profile *profile = scan->code->profile;

	vec_each (frame, &profile->frames) {
		uint64_t address = site_address(&profile->sites.at[frame->site]);
		bool is_known = false;
		size_t depth;

		if (frame->function != scan->annotation->function)
			continue;
		scan->model = frame;
		vec_each (range, &scan->ranges)
			is_known |= range_holds(*range, address);
		if (!is_known && (!visit(scan, address, &depth) ||
				  !symbolizer_extents(scan->code->symbolizer, address,
						      &scan->ranges, scan->err)))
			return false;
	}
	vec_sort(&scan->ranges, range_compare);
	return true;
}

static bool read_ranges(struct code_scan *scan, const struct objdump_options *options)
{
	uint64_t reached = 0;

	vec_each (range, &scan->ranges) {
		if (range->start < reached || range->end <= range->start ||
		    range->end - range->start > LARGEST_FUNCTION)
			continue;
		if (!read_range(scan, options, *range))
			return false;
		reached = range->end;
	}
	scan->annotation->has_all_lines = reached;
	if (!reached)
		error_set(&scan->trouble,
			  "neither a symbol nor an unwind table says where this function starts");
	return true;
}

static const char *why_no_file(const struct binary *binary)
{
	switch (binary->record.kind) {
	case OBJECT_KERNEL:
	case OBJECT_MODULE:
		return "a trace keeps the kernel's names, and not its code or its lines";
	case OBJECT_ANONYMOUS:
		return "this code was made at run time, and a trace does not keep such code";
	case OBJECT_VDSO:
		return "the vdso that ran is not in the store or a bundle, and is not this machine's";
	default:
		return binary->resolution.match == MATCH_EMBEDDED ?
			       "this trace has names in place of binaries (archive --symbols-only); "
			       "annotate the original, or a bundle" :
			       "the file that ran was not found; name its directory with --search DIR";
	}
}

bool code_describe(struct dso_code *code, const struct objdump_options *options,
		   struct annotation *annotation, struct error *err)
{
	struct code_scan scan = { .code = code, .annotation = annotation, .err = err };
	const char *note;
	bool done = true;

	if (code->symbolizer)
		done = find_ranges(&scan) && read_ranges(&scan, options);
	else
		error_set(&scan.trouble, "%s", why_no_file(code->binary));
	vec_free(&scan.ranges);
	vec_free(&scan.places);
	if (done && *scan.trouble.text) {
		note = arena_printf(&annotation->arena, "Addresses stand in for instructions: %s.",
				    scan.trouble.text);
		done = note && vec_push(&annotation->notes, note);
	}
	return done || fail_memory(err);
}

bool annotation_add_line(struct annotation *annotation, const struct place *place)
{
	struct annotated_line line = { .path = "" };

	if (place->line && *place->file)
		line = (struct annotated_line){ .path = place->file, .number = place->line };
	return (annotation->lines.len && vec_last(&annotation->lines)->path == line.path &&
		vec_last(&annotation->lines)->number == line.number) ||
	       vec_push(&annotation->lines, line);
}
