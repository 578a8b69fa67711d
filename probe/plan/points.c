#include "probe/plan/points.h"

#include <errno.h>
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

struct point_builder {
	struct probe_plan *plan;
	const struct chosen_site *chosen;
	const struct error *no_program; /* why BPF cannot be used, if that is known */
	struct probe_point point;
	int program;
	struct buffer fetches, signature, format, names;
	char types[MARK_MAX_FIELDS + 1];
	struct operand operands[SDT_MAX_ARGUMENTS];
	struct argument_fetch by_bpf[SDT_MAX_ARGUMENTS];
};

void probe_plan_free(struct probe_plan *plan)
{
	vec_each (event, &plan->kernel_events)
		close_fd(&event->program);
	tracefs_close(&plan->tracefs);
	argument_fetcher_free(plan->fetcher);
	vec_free(&plan->files);
	vec_free(&plan->events);
	vec_free(&plan->points);
	vec_free(&plan->kernel_events);
	map_free(&plan->events_by_name);
	pool_free(&plan->strings);
}

/* The event of that name and those types, which is made if it is new. NULL when out of memory. */
static struct probe_event *find_event(struct probe_plan *plan, const char *name,
				      struct marker_record marker, uint32_t actions)
{
	struct probe_event *event;
	uintptr_t key;

	name = pool_string(&plan->strings, name);
	marker.format = pool_string(&plan->strings, marker.format);
	marker.types = pool_string(&plan->strings, marker.types);
	marker.names = pool_string(&plan->strings, marker.names ?: "");
	if (!name || !marker.format || !marker.types || !marker.names)
		return NULL;
	/* The entry of a span is found by its name alone. */
	key = marker.kind == MARKER_BEGIN ? 0 : (uintptr_t)marker.format;
	event = map_get_pointer(&plan->events_by_name, (uintptr_t)name, key);
	if (event) {
		event->actions |= actions;
		return event;
	}
	marker.event = plan->first_event + plan->events.len;
	event = arena_copy(
		&plan->strings.arena,
		&(struct probe_event){ .name = name, .marker = marker, .actions = actions },
		sizeof(*event));
	if (!event || !vec_push(&plan->events, event) ||
	    !map_put_pointer(&plan->events_by_name, (uintptr_t)name, key, event))
		return NULL;
	return event;
}

static struct path event_path(const struct probe_plan *plan, const char *folder, const char *name)
{
	return tracefs_path(&plan->tracefs, path_printf("events/%s/%s", folder, name).text);
}

static bool read_id(const struct probe_plan *plan, const char *folder, uint64_t *id,
		    struct error *err)
{
	long number;

	if (!read_number(event_path(plan, folder, "id").text, &number))
		return fail(err, "%s", errno == EACCES ? "tracepoints need root" : strerror(errno));
	*id = number;
	return true;
}

static bool add_tracepoint(struct probe_plan *plan, const char *name, uint32_t actions,
			   struct error *err)
{
	struct kernel_event event = { .takes_stack = actions & MARK_TAKES_STACK,
				      .is_tracepoint = true,
				      .program = -1 };
	AUTO(buffer_free) struct buffer format = {};
	struct path folder = path_printf("%s", name);

	folder.text[strcspn(folder.text, ":")] = '/';
	if (!read_id(plan, folder.text, &event.id, err))
		return false;
	if (!read_file(event_path(plan, folder.text, "format").text, &format))
		return fail_errno(err, "cannot read its format");
	event.first = find_event(plan, name,
				 (struct marker_record){ .kind = MARKER_TRACEPOINT,
							 .format = buffer_text(&format),
							 .types = "s" },
				 actions);
	return (event.first && vec_push(&plan->kernel_events, event)) || fail_memory(err);
}

static void builder_free(struct point_builder *builder)
{
	close_fd(&builder->program);
	buffer_free(&builder->fetches);
	buffer_free(&builder->signature);
	buffer_free(&builder->format);
	buffer_free(&builder->names);
}

static struct probe_field *next_field(struct point_builder *builder)
{
	return &builder->point.fields[builder->point.field_count];
}

/* Adds a field that tracefs fetches, as it spells them: "+8(%sp)" and "u32", say. */
static void add_fetch(struct point_builder *builder, const char *operand, const char *type)
{
	struct probe_field *field = next_field(builder);

	field->origin = FIELD_TRACEFS;
	field->fetched_size = ends_with(type, "string") ? 4 : strtoul(type + 1, NULL, 10) / 8;
	buffer_printf(&builder->fetches, " a%zu=%s:%s", builder->point.field_count, operand, type);
	buffer_printf(&builder->signature, " %zu:%s", builder->point.field_count, type);
}

/* tracefs gives 0 for a number that it cannot read, so the pointer is fetched too. */
static void add_null_check(struct point_builder *builder, const char *operand)
{
	struct probe_field *field = next_field(builder);
	const char *pointer = strchr(operand, '(');

	if (!pointer || streq(pointer, "(%sp)") || !ends_with(pointer, ")"))
		return;
	field->is_checked = true;
	field->constant = strtoll(operand, NULL, 0);
	buffer_printf(&builder->fetches, " p%zu=%.*s:u64", builder->point.field_count,
		      (int)strlen(pointer) - 2, pointer + 1);
	buffer_printf(&builder->signature, " checked");
}

/* Completes the field that is being made. */
static void add_field(struct point_builder *builder, const char *name, char type,
		      const char *conversion)
{
	size_t index = builder->point.field_count++;

	builder->types[index] = builder->point.fields[index].type = type;
	buffer_printf(&builder->format, "%s%s=%s", index ? " " : "", name, conversion);
	buffer_printf(&builder->names, "%s%s", index ? "," : "", name);
}

/* As tracefs has them: NAME=OPERAND:TYPE. */
static bool add_saved_argument(struct point_builder *builder, char *text, struct error *err)
{
	char *name = strsep(&text, "="), *type = text ? strrchr(text, ':') : NULL;
	unsigned bits = type && type[1] && strchr("usx", type[1]) ? strtoul(type + 2, NULL, 10) : 0;

	if (!type || builder->point.field_count == MARK_MAX_ARGUMENTS || strchr(name, '%') ||
	    (!ends_with(type, "string") && (bits < 8 || bits > 64 || !powerof2(bits))))
		return fail(err, "its argument '%s' is malformed, or one too many", name);
	*type++ = '\0';
	next_field(builder)->bits = bits;
	/* Whatever their types, returns can then share an event of the kernel's. */
	add_fetch(builder, text, bits && streq(text, "$retval") ? "u64" : type);
	if (bits)
		add_null_check(builder, text);
	if (!bits)
		add_field(builder, name, TYPE_STRING, "%s");
	else
		add_field(builder, name, *type == 's' ? TYPE_INT64 : TYPE_UINT64,
			  *type == 's' ? "%lld" :
			  *type == 'u' ? "%llu" :
					 "%#llx");
	return true;
}

static bool add_saved_arguments(struct point_builder *builder, struct error *err)
{
	struct path copy = path_printf("%s", builder->chosen->site.arguments);
	char *rest;

	for (char *word = strtok_r(copy.text, " ", &rest); word; word = strtok_r(NULL, " ", &rest))
		if (!add_saved_argument(builder, word, err))
			return false;
	return true;
}

static void fetch_value(struct point_builder *builder, const char *operand, unsigned size,
			bool is_string)
{
	if (is_string)
		add_fetch(builder, path_printf("+0(%s)", operand).text, "string");
	else
		add_fetch(builder, operand, path_printf("u%u", 8 * size).text);
}

static bool fetch_by_bpf(struct point_builder *builder, struct argument_fetch fetch,
			 struct error *why)
{
	struct probe_plan *plan = builder->plan;

	if (builder->no_program)
		return fail(why, "%s", builder->no_program->text);
	if (!plan->fetcher && !(plan->fetcher = argument_fetcher_new(why)))
		return false;
	builder->by_bpf[builder->point.field_count] = fetch;
	builder->point.uses_bpf = true;
	next_field(builder)->origin = FIELD_BPF;
	return true;
}

static bool read_memory(struct point_builder *builder, const struct operand *operand,
			uint64_t symbol, bool is_string, struct error *why)
{
	const struct probe_site *site = &builder->chosen->site;
	int64_t from_pc = *operand->symbol ? (int64_t)(symbol - site->address) : 0;
	/* tracefs counts from where the start of the file would be mapped. */
	int64_t in_file = (int64_t)(site->offset + from_pc + operand->displacement);
	struct path place;

	/* tracefs takes every pointer in memory to be as wide as its own. */
	if (*operand->index.name || !*operand->base.name == !*operand->symbol ||
	    (*operand->symbol && in_file < 0) || (is_string && operand->size != sizeof(long)))
		return fetch_by_bpf(builder,
				    (struct argument_fetch){ .operand = operand,
							     .from_pc = from_pc,
							     .is_string = is_string },
				    why);
	place = *operand->symbol ? path_printf("@+%" PRId64, in_file) :
				   path_printf("%+" PRId64 "(%%%s)", operand->displacement,
					       operand->base.name);
	fetch_value(builder, place.text, operand->size, is_string);
	if (!is_string)
		add_null_check(builder, place.text);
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

static bool read_operand(struct point_builder *builder, struct operand *operand, bool is_string,
			 struct error *why)
{
	struct probe_field *field = next_field(builder);
	uint64_t symbol = 0;

	if (operand->kind == OPERAND_UNKNOWN)
		return fail(why, "a probe cannot reach such an operand");
	if (*operand->symbol && !scan_symbol(&builder->chosen->file->elf, operand->symbol, &symbol))
		return fail(why, "the file's symbols do not tell where %s is", operand->symbol);
	if (operand->is_from_got && !count_from_got(&builder->chosen->file->elf, operand, symbol))
		return fail(why, "the file has no GOT");
	field->bits = 8 * operand->size;
	if (operand->kind == OPERAND_MEMORY)
		return read_memory(builder, operand, symbol, is_string, why);
	if (operand->kind == OPERAND_REGISTER) {
		if (builder->chosen->file->elf.header.e_machine == EM_386 && operand->size > 4)
			return fail(why, "it is in a pair of registers");
		field->shift = operand->base.shift;
		fetch_value(builder, path_printf("%%%s", operand->base.name).text, sizeof(long),
			    is_string);
		return true;
	}
	field->origin = FIELD_CONSTANT;
	field->constant = symbol + operand->displacement;
	if (is_string && field->constant)
		add_fetch(builder, path_printf("@%#" PRIx64, field->constant).text, "ustring");
	return true;
}

static void add_sdt_argument(struct point_builder *builder, struct operand *operand)
{
	const struct chosen_site *chosen = builder->chosen;
	size_t index = builder->point.field_count;
	struct path name = path_printf("arg%zu", index + 1);
	bool is_string = chosen->strings >> index & 1;
	struct error why;

	if (!read_operand(builder, operand, is_string, &why)) {
		tell_warning(builder->plan->cache.listener, "%s in %s: %s (%.*s) is left out: %s",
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

static bool add_sdt_arguments(struct point_builder *builder, struct error *err)
{
	const struct chosen_site *chosen = builder->chosen;
	unsigned machine = chosen->file->elf.header.e_machine;
	const char *list = chosen->site.arguments;
	size_t count = 0;

	while (count < SDT_MAX_ARGUMENTS && operand_next(&list, machine, &builder->operands[count]))
		add_sdt_argument(builder, &builder->operands[count++]);
	if ((chosen->strings | chosen->floats) >> count)
		tell_warning(builder->plan->cache.listener, "%s in %s has only %zu argument%s",
			     chosen->event, chosen->site.path, count, plural(count));
	if (!builder->point.uses_bpf)
		return true;
	builder->program = argument_fetcher_load(builder->plan->fetcher, builder->plan->points.len,
						 machine, builder->by_bpf, err);
	return builder->program >= 0;
}

static struct path place_of(const struct chosen_site *chosen)
{
	const struct probe_site *site = &chosen->site;

	if (!chosen->file)
		return path_printf("%s", site->path);
	return path_printf("%s:%#" PRIx64 "%s", path_of_fd(chosen->file->fd).text, site->offset,
			   site->semaphore ? path_printf("(%#" PRIx64 ")", site->semaphore).text :
					     "");
}

/* What tells one call from another. The low half of the return address will do. */
static void fetch_frame(struct point_builder *builder)
{
	const struct probed_file *file = builder->chosen->file;
	bool is_i386 = file && file->elf.header.e_machine == EM_386;

	builder->point.pushed_by_call = is_i386 ? sizeof(uint32_t) : PUSHED_BY_CALL;
	builder->point.pops_arguments = is_i386;
	buffer_printf(&builder->fetches, " sp=%%sp:u64");
	if (builder->chosen->site.kind == PROBE_UPROBE)
		buffer_printf(&builder->fetches, " caller=%s:u32", RETURN_ADDRESS);
	buffer_printf(&builder->signature, " frame");
}

static bool define_point(struct point_builder *builder, struct error *err)
{
	struct probe_plan *plan = builder->plan;
	struct probe_point *point = &builder->point;
	enum probe_kind kind = builder->chosen->site.kind;
	struct kernel_event event = { .takes_stack = point->event->actions & MARK_TAKES_STACK,
				      .first = point->event,
				      .is_uprobe = !point->in_kernel,
				      .fields_at = COMMON_FIELDS_SIZE +
						   sizeof(long) * (1 + probe_is_return(kind)) };
	struct path site = path_printf("%s point=\\%zu:u32%s", place_of(builder->chosen).text,
				       plan->points.len, buffer_text(&builder->fetches));
	size_t number = 0;

	/* A BPF program runs for all the points of an event, so its point has one to itself. */
	buffer_printf(&builder->signature, " %d %d %d %zu", point->in_kernel, probe_is_return(kind),
		      event.takes_stack, builder->program < 0 ? 0 : plan->points.len + 1);
	event.signature = pool_string(&plan->strings, buffer_text(&builder->signature));
	if (builder->signature.failed || builder->fetches.failed || !event.signature ||
	    !vec_reserve(&plan->kernel_events, plan->kernel_events.len + 1))
		return fail_memory(err);
	while (number < plan->kernel_events.len &&
	       plan->kernel_events.at[number].signature != event.signature)
		number++;
	if (!tracefs_open(&plan->tracefs, err) ||
	    !tracefs_define(&plan->tracefs, kind, number, site.text, err))
		return false;
	if (number == plan->kernel_events.len) {
		if (!read_id(plan, tracefs_own_event(&plan->tracefs, number).text, &event.id, err))
			return false;
		event.program = take_fd(&builder->program);
		plan->kernel_events.at[plan->kernel_events.len++] = event;
	}
	point->kernel_event = number;
	plan->has_spans |= probe_event_is_span(point->event);
	return vec_push(&plan->points, *point) || fail_memory(err);
}

static bool build_point(struct point_builder *builder, struct error *err)
{
	const struct chosen_site *chosen = builder->chosen;
	enum probe_kind kind = chosen->site.kind;

	builder->point.trigger = chosen->actions & (MARK_STARTS | MARK_STOPS);
	builder->point.in_kernel = probe_is_kernel(kind);
	if (chosen->kind != MARKER_PLAIN)
		fetch_frame(builder);
	if (!(kind == PROBE_SDT ? add_sdt_arguments : add_saved_arguments)(builder, err))
		return false;
	if (chosen->kind != MARKER_PLAIN)
		builder->types[builder->point.field_count] = TYPE_UINT64;
	builder->point.event =
		find_event(builder->plan, chosen->event,
			   (struct marker_record){ .kind = chosen->kind,
						   .format = buffer_text(&builder->format),
						   .types = builder->types,
						   .names = buffer_text(&builder->names) },
			   chosen->actions);
	if (!builder->point.event || builder->format.failed || builder->names.failed)
		return fail_memory(err);
	builder->point.event->span = chosen->span;
	return define_point(builder, err);
}

static bool add_point(struct probe_plan *plan, const struct chosen_site *chosen, struct error *err)
{
	AUTO(builder_free)
	struct point_builder first = { .plan = plan, .chosen = chosen, .program = -1 };
	AUTO(builder_free) struct point_builder second = first;
	struct error why;

	if (build_point(&first, err))
		return true;
	if (!first.point.uses_bpf || first.point.event)
		return false;
	/* A program that the kernel refuses costs only the arguments that need it. */
	why = *err;
	second.no_program = &why;
	return build_point(&second, err);
}

/* The name of the spans that the site would make with one at its function's other end, or NULL. */
static const char *span_name(struct pool *strings, const struct probe_site *site, const char *event)
{
	if (!probe_is_return(site->kind))
		return site->kind == PROBE_SDT || site->kind == PROBE_TRACEPOINT ||
				       *site->arguments ?
			       NULL :
			       event;
	if (!starts_with(event, "uretprobe:") && !starts_with(event, "kretprobe:"))
		return NULL;
	return pool_string(strings, path_printf("%c%s", *event, event + strlen("uret")).text);
}

/* A function that has a probe at each end makes spans. False when out of memory. */
static bool find_spans(struct pool *strings, struct chosen_sites *sites)
{
	AUTO(map_free) struct map ends = {}; /* by name, and by whether it is the return */

	vec_each (each, sites) {
		each->span = span_name(strings, &each->site, each->event);
		if (each->span &&
		    !map_put(&ends, (uintptr_t)each->span, probe_is_return(each->site.kind), 1))
			return false;
	}
	vec_each (each, sites)
		if (map_get(&ends, (uintptr_t)each->span, !probe_is_return(each->site.kind)))
			each->kind = probe_is_return(each->site.kind) ? MARKER_END : MARKER_BEGIN;
	return true;
}

bool probe_plan_add(struct probe_plan *plan, struct chosen_sites *sites, struct error *err)
{
	if (!find_spans(&plan->strings, sites))
		return fail_memory(err);
	vec_each (each, sites)
		if (each->site.kind != PROBE_TRACEPOINT && !add_point(plan, each, err))
			return fail_within(err, "%s", each->event);
	vec_each (each, sites)
		if (each->site.kind == PROBE_TRACEPOINT &&
		    !add_tracepoint(plan, each->event, each->actions, err))
			return fail_within(err, "%s", each->event);
	vec_each (point, &plan->points)
		if (point->event->marker.kind == MARKER_END)
			point->event->entry = map_get_pointer(&plan->events_by_name,
							      (uintptr_t)point->event->span, 0);
	return true;
}
