#include "reader/views/annotate/annotation.h"

#include "reader/profile/binaries.h"
#include "reader/views/annotate/code.h"
#include "reader/views/annotate/python.h"

void annotator_free(struct annotator *annotator)
{
	map_each (entry, &annotator->codes)
		code_close(entry->value.pointer);
	map_each (entry, &annotator->files)
		source_file_free(entry->value.pointer);
	map_free(&annotator->codes);
	map_free(&annotator->files);
}

void annotation_free(struct annotation *annotation)
{
	vec_free(&annotation->lines);
	vec_free(&annotation->instructions);
	vec_free(&annotation->notes);
	arena_free(&annotation->arena);
}

static int compare_lines(const void *left, const void *right)
{
	const struct annotated_line *a = left, *b = right;

	return (a->path == b->path ? 0 : strcmp(a->path, b->path)) ?: COMPARE(a->number, b->number);
}

struct annotated_line *annotation_line(const struct annotation *annotation, const char *path,
				       uint32_t number)
{
	struct annotated_line key = { .path = number ? path : "", .number = *path ? number : 0 };

	return annotation->lines.len ? bsearch(&key, annotation->lines.at, annotation->lines.len,
					       sizeof(key), compare_lines) :
				       NULL;
}

#define SORT_UNIQUE(v, compare)                                                                    \
	do {                                                                                       \
		size_t kept_ = 0;                                                                  \
		vec_sort(v, compare);                                                              \
		vec_each (item_, v)                                                                \
			if (!kept_ || compare(item_, &(v)->at[kept_ - 1]))                         \
				(v)->at[kept_++] = *item_;                                         \
		(v)->len = kept_;                                                                  \
	} while (0)

/* An address that was hit, with what the profile alone knows of it. */
static struct instruction bare_address(const struct profile *profile,
				       const struct inline_frame *frame)
{
	const struct site *site = &profile->sites.at[frame->site];
	const struct inline_frame *host = &profile->frames.at[site->first_frame];
	const struct inline_frame *inner = host + site->frame_count - 1;
	const struct symbol *symbol = ranges_find(&site->binary->symbols, site->offset);
	uint64_t address = site_address(site);
	struct instruction instruction = {
		.range = range_of(address, 1),
		.path = frame->place.file,
		.line = frame->place.line,
		.symbol = host->place.function,
		.is_copy = host->function != frame->function,
		.inlined = inner->function != frame->function ? inner->function->name : NULL,
	};

	/* A symbol of one byte, or one with a line, stands for less than its function. */
	instruction.has_offset =
		symbol && symbol->range.end - symbol->range.start > 1 && !inner->place.line;
	if (instruction.has_offset)
		instruction.offset = site->offset - symbol->range.start;
	return instruction;
}

/* Whatever the file gave, each address that was hit has a line and an instruction to count to. */
static bool add_sites(struct annotation *annotation, const struct profile *profile)
{
	__typeof__(annotation->instructions) decoded = annotation->instructions;

	vec_each (frame, &profile->frames) {
		struct instruction bare;

		if (frame->function != annotation->function)
			continue;
		bare = bare_address(profile, frame);
		decoded.at = annotation->instructions.at;
		if (!annotation_add_line(annotation, &frame->place) ||
		    (!ranges_find(&decoded, bare.range.start) &&
		     !vec_push(&annotation->instructions, bare)))
			return false;
	}
	SORT_UNIQUE(&annotation->instructions, range_compare);
	SORT_UNIQUE(&annotation->lines, compare_lines);
	return true;
}

static bool count_once(struct shares *shares, enum share share, const struct stack_cursor *stack,
		       size_t depth)
{
	if (!aggregate_add_frame(&shares->sum, stack, depth))
		return false;
	cost_add(&shares->of[share], stack->bucket->cost);
	return true;
}

/* add_sites() has seen to it that there is one. */
static struct instruction *instruction_at(const struct annotation *annotation, uint64_t address)
{
	return &annotation->instructions.at[ranges_rank(&annotation->instructions, address) - 1];
}

/* `callees` is by instruction and function, to a weight. */
static bool count_frame(struct annotation *annotation, struct map *callees,
			const struct stack_cursor *stack, size_t depth, enum share share)
{
	const struct inline_frame *frame = stack->frames.at[depth];
	struct instruction *instruction =
		instruction_at(annotation, site_address(&stack->profile->sites.at[frame->site]));
	const struct function *callee;
	uint64_t weight;

	count_once(&annotation->shares, share, stack, depth);
	count_once(&annotation_line(annotation, frame->place.file, frame->place.line)->shares,
		   share, stack, depth);
	if (!count_once(&instruction->shares, share, stack, depth) || !depth)
		return true;
	/* What was called is the next frame's outermost function, past any that are inlined. */
	while (share == SHARE_CALLS && depth > 1 && stack->frames.at[depth - 1]->is_inlined)
		depth--;
	callee = stack->frames.at[depth - 1]->function;
	weight = map_get(callees, (uintptr_t)instruction, callee->index) +
		 MAX(stack->bucket->cost.weight, 1);
	if (weight > instruction->callee_weight) {
		instruction->callee = callee;
		instruction->callee_weight = weight;
	}
	return map_put(callees, (uintptr_t)instruction, callee->index, weight);
}

static bool count_samples(struct annotation *annotation, const struct profile *profile)
{
	AUTO(stack_cursor_free)
	struct stack_cursor stack = { .profile = profile, .event = annotation->event };
	AUTO(map_free) struct map callees = {};

	while (stack_cursor_next(&stack)) {
		enum share share = SHARE_SELF;

		/* Frames inside the one that a wait counts to come last, so only add to totals. */
		for (size_t i = 0; i < stack.frames.len; i++) {
			size_t depth = (stack.self + i) % stack.frames.len;
			const struct inline_frame *frame = stack.frames.at[depth];

			if (frame->function == annotation->function &&
			    !count_frame(annotation, &callees, &stack, depth, share))
				return false;
			share = share != SHARE_CALLS && frame->is_inlined ? SHARE_INLINED :
									    SHARE_CALLS;
		}
	}
	return !stack.failed;
}

static bool find_file(struct annotator *annotator, const struct dso *dso,
		      const struct dso_code *code, struct annotated_line *line)
{
	struct profile *profile = annotator->profile;
	struct source_file *file =
		map_get_pointer(&annotator->files, (uintptr_t)dso, (uintptr_t)line->path);

	line->file = file;
	if (file)
		return true;
	line->file = file = arena_intern(&profile->trace.strings.arena, &annotator->files,
					 (uintptr_t)dso, (uintptr_t)line->path, sizeof(*file));
	if (!file)
		return false;
	file->source = (struct dwarf_source){ .path = line->path,
					      .md5 = code_source_md5(code, line->path) };
	return source_file_load(file, profile, dso, &annotator->options->source_directories);
}

static bool note_lack_of_lines(struct annotation *annotation)
{
	const struct binary *binary = annotation->function->dso->binary;

	if ((annotation->lines.len && vec_last(&annotation->lines)->number) ||
	    !binary_is_file(binary) || binary_is_missing(binary))
		return true;
	return vec_push(
		&annotation->notes,
		"No source lines: this code has no debug information. Build it with -g, "
		"install its debug package, or name its debug file's directory with --search DIR.");
}

/* Unless the file has given a reason for them. */
static bool note_bare_addresses(struct annotation *annotation)
{
	vec_each (instruction, &annotation->instructions)
		if (!instruction->text && !annotation->notes.len)
			return vec_push(&annotation->notes,
					"Some addresses stand in for instructions: the file "
					"does not have them within this function's bounds.");
	return true;
}

bool annotation_make(struct annotation *annotation, struct annotator *annotator,
		     const struct function *function, const struct trace_event *event,
		     struct error *err)
{
	bool is_script = dso_is_script(function->dso);
	struct dso_code *code;

	*annotation = (struct annotation){ .function = function, .event = event };
	if (!function->dso->binary)
		return fail(err, "%s stands for the frames that a cut stack lacks, and has no code",
			    function->name);
	code = code_open(annotator, function->dso, err);
	if (!code ||
	    (!is_script && !code_describe(code, &annotator->options->objdump, annotation, err)))
		return false;
	if (!add_sites(annotation, annotator->profile) ||
	    !count_samples(annotation, annotator->profile))
		return fail_memory(err);
	/* An address that was not decoded is of interest only if this event hit it. */
	vec_retain(instruction, &annotation->instructions,
		   instruction->text || instruction->shares.sum.total.samples);
	if (!is_script && (!note_bare_addresses(annotation) || !note_lack_of_lines(annotation)))
		return fail_memory(err);
	if (annotation->lines.len && !vec_last(&annotation->lines)->number)
		annotation->lines.len = 0;
	vec_each (line, &annotation->lines)
		if (line->number && !find_file(annotator, function->dso, code, line))
			return fail_memory(err);
	if (is_script && !python_complete(annotation))
		return fail_memory(err);
	SORT_UNIQUE(&annotation->lines, compare_lines);
	return true;
}
