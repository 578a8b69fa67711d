#include "probe/plan/points.h"

#include <inttypes.h>

#include "format/mark_batch.h"
#include "probe/fetcher.h"
#include "probe/scan.h"

/* Where a function finds its return address, and how much of the stack that takes. */
#ifdef __aarch64__
#define RETURN_ADDRESS "%x30"
#define PUSHED_BY_CALL 0
#else
#define RETURN_ADDRESS "+0(%sp)"
#define PUSHED_BY_CALL sizeof(long)
#endif

struct builder {
	struct probe_plan *plan;
	const struct chosen_site *chosen;
	const struct listener *listener;
	const struct error *no_program; /* why BPF cannot be used, if that is known */
	struct point_draft draft;
	struct buffer format, names;
	char types[MARK_MAX_FIELDS + 1];
	struct operand operands[SDT_MAX_ARGUMENTS];
	struct computation computations[SDT_MAX_ARGUMENTS];
};

static void builder_free(struct builder *builder)
{
	point_draft_free(&builder->draft);
	buffer_free(&builder->format);
	buffer_free(&builder->names);
}

static struct probe_field *next_field(struct builder *builder)
{
	return &builder->draft.point.fields[builder->draft.point.field_count];
}

/* Completes the field that is being made. */
static void add_field(struct builder *builder, const char *name, char type, const char *conversion)
{
	size_t index = builder->draft.point.field_count++;

	builder->types[index] = builder->draft.point.fields[index].type = type;
	buffer_printf(&builder->format, "%s%s=%s", index ? " " : "", name, conversion);
	buffer_printf(&builder->names, "%s%s", index ? "," : "", name);
}

/* As tracefs has them: NAME=OPERAND:TYPE. */
static bool add_saved_argument(struct builder *builder, char *text, struct error *err)
{
	char *name = strsep(&text, "="), *type = text ? strrchr(text, ':') : NULL;
	unsigned bits = type && type[1] && strchr("usx", type[1]) ? strtoul(type + 2, NULL, 10) : 0;

	if (!type || builder->draft.point.field_count == MARK_MAX_ARGUMENTS || strchr(name, '%') ||
	    (!ends_with(type, "string") && (bits < 8 || bits > 64 || !powerof2(bits))))
		return fail(err, "its argument '%s' is malformed, or one too many", name);
	*type++ = '\0';
	next_field(builder)->bits = bits;
	/* Whatever their types, returns can then share an event of the kernel's. */
	point_draft_fetch(&builder->draft, text, bits && streq(text, "$retval") ? "u64" : type);
	if (bits)
		point_draft_check(&builder->draft, text);
	if (!bits)
		add_field(builder, name, TYPE_STRING, "%s");
	else
		add_field(builder, name, *type == 's' ? TYPE_INT64 : TYPE_UINT64,
			  *type == 's' ? "%lld" :
			  *type == 'u' ? "%llu" :
					 "%#llx");
	return true;
}

static bool add_saved_arguments(struct builder *builder, struct error *err)
{
	struct path copy = path_printf("%s", builder->chosen->site.arguments);
	char *rest;

	for (char *word = strtok_r(copy.text, " ", &rest); word; word = strtok_r(NULL, " ", &rest))
		if (!add_saved_argument(builder, word, err))
			return false;
	return true;
}

static void fetch_value(struct builder *builder, const char *operand, unsigned size, bool is_string)
{
	if (is_string)
		point_draft_fetch(&builder->draft, path_printf("+0(%s)", operand).text, "string");
	else
		point_draft_fetch(&builder->draft, operand, path_printf("u%u", 8 * size).text);
}

static bool compute(struct builder *builder, struct computation computation, struct error *why)
{
	struct probe_plan *plan = builder->plan;

	if (builder->no_program)
		return fail(why, "%s", builder->no_program->text);
	if (!plan->computer && !(plan->computer = computer_new(why)))
		return false;
	builder->computations[builder->draft.point.field_count] = computation;
	builder->draft.point.is_computed = true;
	next_field(builder)->origin = FIELD_COMPUTED;
	return true;
}

static bool read_memory(struct builder *builder, const struct operand *operand, uint64_t symbol,
			bool is_string, struct error *why)
{
	const struct probe_site *site = &builder->chosen->site;
	int64_t from_pc = *operand->symbol ? (int64_t)(symbol - site->address) : 0;
	/* tracefs counts from where the start of the file would be mapped. */
	int64_t in_file = (int64_t)(site->offset + from_pc + operand->displacement);
	struct path place;

	/* tracefs takes every pointer in memory to be as wide as its own. */
	if (*operand->index.name || !*operand->base.name == !*operand->symbol ||
	    (*operand->symbol && in_file < 0) || (is_string && operand->size != sizeof(long)))
		return compute(builder,
			       (struct computation){ .operand = operand,
						     .from_pc = from_pc,
						     .is_string = is_string },
			       why);
	place = *operand->symbol ? path_printf("@+%" PRId64, in_file) :
				   path_printf("%+" PRId64 "(%%%s)", operand->displacement,
					       operand->base.name);
	fetch_value(builder, place.text, operand->size, is_string);
	if (!is_string)
		point_draft_check(&builder->draft, place.text);
	return true;
}

/* 32-bit code that can be loaded anywhere counts from a register that points at its GOT. */
static bool count_from_got(const struct elf_file *file, struct operand *operand, uint64_t symbol)
{
	GElf_Shdr got;

	if (!elf_file_section(file, ".got.plt", &got) && !elf_file_section(file, ".got", &got))
		return false;
	operand->displacement += (int64_t)(symbol - got.sh_addr);
	*operand->symbol = '\0';
	return true;
}

static bool read_operand(struct builder *builder, struct operand *operand, bool is_string,
			 struct error *why)
{
	struct probe_field *field = next_field(builder);
	uint64_t symbol = 0;

	if (operand->kind == OPERAND_UNKNOWN)
		return fail(why, "a probe cannot reach such an operand");
	if (*operand->symbol && !scan_symbol(builder->chosen->file, operand->symbol, &symbol))
		return fail(why, "the file's symbols do not tell where %s is", operand->symbol);
	if (operand->is_from_got && !count_from_got(builder->chosen->file, operand, symbol))
		return fail(why, "the file has no GOT");
	field->bits = 8 * operand->size;
	if (operand->kind == OPERAND_MEMORY)
		return read_memory(builder, operand, symbol, is_string, why);
	if (operand->kind == OPERAND_REGISTER) {
		if (builder->chosen->file->header.e_machine == EM_386 && operand->size > 4)
			return fail(why, "it is in a pair of registers");
		field->shift = operand->base.shift;
		fetch_value(builder, path_printf("%%%s", operand->base.name).text, sizeof(long),
			    is_string);
		return true;
	}
	field->origin = FIELD_CONSTANT;
	field->constant = symbol + operand->displacement;
	if (is_string && field->constant)
		point_draft_fetch(&builder->draft, path_printf("@%#" PRIx64, field->constant).text,
				  "ustring");
	return true;
}

static void add_sdt_argument(struct builder *builder, struct operand *operand)
{
	const struct chosen_site *chosen = builder->chosen;
	size_t index = builder->draft.point.field_count;
	struct path name = path_printf("arg%zu", index + 1);
	bool is_string = chosen->strings >> index & 1;
	struct error why;

	if (!read_operand(builder, operand, is_string, &why)) {
		tell_warning(builder->listener, "%s in %s: %s (%.*s) is left out: %s",
			     chosen->event, chosen->site.path, name.text, operand->text_len,
			     operand->text, why.text);
		*next_field(builder) = (struct probe_field){ .origin = FIELD_UNREADABLE };
		add_field(builder, name.text, TYPE_STRING, "?%.0s");
	} else if (is_string) {
		add_field(builder, name.text, TYPE_STRING, "%s");
	} else if (operand->is_float ||
		   ((chosen->floats >> index & 1) && operand->size >= sizeof(float))) {
		add_field(builder, name.text, TYPE_DOUBLE, "%g");
	} else {
		add_field(builder, name.text, operand->is_signed ? TYPE_INT64 : TYPE_UINT64,
			  operand->is_signed ? "%lld" : "%llu");
	}
}

static bool add_sdt_arguments(struct builder *builder, struct error *err)
{
	const struct chosen_site *chosen = builder->chosen;
	unsigned machine = chosen->file->header.e_machine;
	const char *list = chosen->site.arguments;
	size_t count = 0;

	while (count < SDT_MAX_ARGUMENTS && operand_next(&list, machine, &builder->operands[count]))
		add_sdt_argument(builder, &builder->operands[count++]);
	if ((chosen->strings | chosen->floats) >> count)
		tell_warning(builder->listener, "%s in %s has only %zu argument%s", chosen->event,
			     chosen->site.path, count, plural(count));
	if (!builder->draft.point.is_computed)
		return true;
	builder->draft.program = computer_load(builder->plan->computer, builder->plan->points.len,
					       machine, builder->computations, err);
	return builder->draft.program >= 0;
}

static struct path place_of(const struct chosen_site *chosen)
{
	const struct probe_site *site = &chosen->site;
	struct path place = path_printf("%s:%#" PRIx64, path_of_fd(chosen->fd).text, site->offset);

	if (site->kind >= PROBE_KPROBE)
		return path_printf("%s", site->path);
	return site->semaphore ? path_printf("%s(%#" PRIx64 ")", place.text, site->semaphore) :
				 place;
}

/* What tells one call from another. The low half of the return address will do. */
static void fetch_frame(struct builder *builder)
{
	const struct elf_file *file = builder->chosen->file;
	struct point_draft *draft = &builder->draft;
	bool is_i386 = file && file->header.e_machine == EM_386;

	draft->point.pushed_by_call = is_i386 ? sizeof(uint32_t) : PUSHED_BY_CALL;
	draft->point.pops_arguments = is_i386;
	buffer_printf(&draft->fetches, " sp=%%sp:u64");
	if (!draft->is_return && !draft->point.in_kernel)
		buffer_printf(&draft->fetches, " caller=%s:u32", RETURN_ADDRESS);
	buffer_printf(&draft->signature, " frame");
}

static bool add_point(struct builder *builder, struct error *err)
{
	const struct chosen_site *chosen = builder->chosen;
	enum probe_kind kind = chosen->site.kind;
	struct point_draft *draft = &builder->draft;

	*draft = (struct point_draft){ .file = kind >= PROBE_KPROBE ? KPROBE_EVENTS : UPROBE_EVENTS,
				       .is_return =
					       kind == PROBE_URETPROBE || kind == PROBE_KRETPROBE,
				       .place = place_of(chosen),
				       .program = -1 };
	draft->point.trigger = chosen->actions & (MARK_STARTS | MARK_STOPS);
	draft->point.in_kernel = kind >= PROBE_KPROBE;
	if (chosen->kind != MARKER_PLAIN)
		fetch_frame(builder);
	if (!(kind == PROBE_SDT ? add_sdt_arguments : add_saved_arguments)(builder, err))
		return false;
	if (chosen->kind != MARKER_PLAIN)
		builder->types[draft->point.field_count] = TYPE_UINT64;
	draft->point.event =
		probe_plan_event(builder->plan, chosen->event,
				 (struct marker_record){ .kind = chosen->kind,
							 .format = buffer_text(&builder->format),
							 .types = builder->types,
							 .names = buffer_text(&builder->names) },
				 chosen->actions);
	if (!draft->point.event || builder->format.failed || builder->names.failed)
		return fail_memory(err);
	return probe_plan_add_point(builder->plan, draft, err);
}

bool points_add(struct probe_plan *plan, const struct chosen_site *chosen,
		const struct listener *listener, struct error *err)
{
	AUTO(builder_free)
	struct builder first = {
		.plan = plan, .chosen = chosen, .listener = listener, .draft.program = -1
	};
	AUTO(builder_free) struct builder second = first;
	struct error why;

	if (add_point(&first, err))
		return true;
	if (!first.draft.point.is_computed || first.draft.point.event)
		return false;
	/* A program that the kernel refuses costs only the arguments that need it. */
	why = *err;
	second.no_program = &why;
	return add_point(&second, err);
}
