#include "dso/symbolize/labels.h"

#include "dso/arch/arch.h"
#include "dso/elf/bytes.h"

struct label_marks {
	uint32_t origin; /* from which symbol the code first led here: its rank plus 1, or 0 */
	bool is_called;
};

struct label_tracer {
	const struct arch *arch;
	struct label_run run;
	uint64_t start;
	struct cursor code;
	uint8_t *seen;		   /* for each byte */
	struct label_marks *marks; /* for each symbol */
	VEC(uint64_t) pending;
};

static struct label_marks *marks_at(const struct label_tracer *tracer, uint64_t address)
{
	size_t rank = ranges_rank(&tracer->run, address);

	return rank && tracer->run.at[rank - 1].range.start == address ? &tracer->marks[rank - 1] :
									 NULL;
}

static struct flow flow_at(const struct label_tracer *tracer, uint64_t address)
{
	struct cursor in = cursor_from(tracer->code, address - tracer->start);
	uint8_t code[CODE_AFTER] = {};

	memcpy(code, in.at, MIN(in.left, sizeof(code)));
	return tracer->arch->flow(code, tracer->arch->word);
}

/* Follows all jumps from a symbol. False when out of memory. */
static bool trace_from(struct label_tracer *tracer, size_t rank)
{
	if (!vec_push(&tracer->pending, tracer->run.at[rank].range.start))
		return false;
	while (tracer->pending.len) {
		uint64_t address = tracer->pending.at[--tracer->pending.len];
		struct label_marks *marks;
		struct flow flow;

		if (address - tracer->start >= tracer->code.left ||
		    tracer->seen[address - tracer->start])
			continue;
		tracer->seen[address - tracer->start] = true;
		if ((marks = marks_at(tracer, address)))
			marks->origin = rank + 1;
		flow = flow_at(tracer, address);
		if (flow.kind == FLOW_CALL && flow.target != flow.length &&
		    (marks = marks_at(tracer, address + flow.target)))
			marks->is_called = true;
		if ((flow.kind == FLOW_JUMP &&
		     !vec_push(&tracer->pending, address + flow.target)) ||
		    (flow.goes_on && !vec_push(&tracer->pending, address + flow.length)))
			return false;
	}
	return true;
}

static void trace_run(struct dso_module *mod, struct label_tracer *tracer)
{
	tracer->arch = arch_of_machine(mod->binary.header.e_machine);
	if (!tracer->arch)
		return;
	tracer->code = elf_bytes_at(&mod->binary, tracer->start);
	tracer->code.left = MIN(tracer->code.left, tracer->run.end - tracer->start);
	tracer->seen = module_check(mod, calloc(tracer->code.left + 1, 1));
	for (size_t i = 0; tracer->seen && i < tracer->run.len; i++)
		if (!module_check(mod, trace_from(tracer, i)))
			break;
	free(tracer->seen);
	vec_free(&tracer->pending);
}

/* Whether the label of that rank belongs to the function that starts at `first`. */
static bool is_inner(const struct label_tracer *tracer, const struct fde_list *fdes, size_t first,
		     size_t rank)
{
	const struct code_symbol *label = &tracer->run.at[rank];
	const struct label_marks *marks = &tracer->marks[rank];
	struct range fde = fde_before(fdes, label->range.start);

	if (fde.start > tracer->run.at[first].range.start)
		return false;
	/* NASM and yasm spell .loop as function.loop, and a macro's as ..@1.loop. */
	if (strchr(label->name, '.'))
		return true;
	return !marks->is_called &&
	       (range_holds(fde, label->range.start) ||
		(marks->origin && marks->origin == tracer->marks[first].origin));
}

void labels_resolve(struct dso_module *mod, struct label_run run)
{
	struct label_marks *marks = module_check(mod, calloc(run.len, sizeof(*marks)));
	struct label_tracer tracer = { .run = run, .start = run.at->range.start, .marks = marks };
	size_t first = 0;

	if (marks && run.len > 1)
		trace_run(mod, &tracer);
	for (size_t i = 0; i < run.len; i++) {
		/* Of labels at one address, the last has the marks. */
		size_t last = ranges_rank(&run, run.at[i].range.start) - 1;

		if (!i || !marks ||
		    (last != first && !is_inner(&tracer, module_fdes(mod), first, last)))
			first = last;
		run.at[i].function = run.first + first + 1;
	}
	free(marks);
}
