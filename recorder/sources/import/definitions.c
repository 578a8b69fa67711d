#include "recorder/sources/import/definitions.h"

#include "base/io.h"
#include "recorder/sources/event.h"
#include "recorder/sources/import/decode.h"

#define MODIFIERS "ukhIGHpPSDWebR"

static const struct event_kind *find_kind(const struct perf_event_attr *attr)
{
	const struct event_kind *kind;

	for (size_t i = 0; (kind = event_kind_at(i)); i++)
		if (kind->type == attr->type && kind->config == attr->config)
			break;
	return kind;
}

static bool was_typed(const struct perf_header *header, const char *text)
{
	vec_each (word, &header->argv)
		if (strstr(*word, text))
			return true;
	return false;
}

/* The modifiers at the end of perf's name for an event, with their colon; or else its end. */
static const char *find_modifiers(const struct imported_event *event)
{
	const char *colon = strrchr(event->name, ':');

	if (colon && event->attr.type != PERF_TYPE_TRACEPOINT &&
	    !colon[1 + strspn(colon + 1, MODIFIERS)])
		return colon;
	return strchr(event->name, '\0');
}

/* perf adds modifiers of its own, as in "cpu-clock:pppH". A user knows the name without them. */
static struct path event_name(const struct perf_header *header, const struct imported_event *event)
{
	const struct event_kind *kind = find_kind(&event->attr);

	if (event->name && was_typed(header, event->name))
		return path_printf("%.200s", event->name);
	if (event->name)
		return path_printf("%.*s", (int)MIN(find_modifiers(event) - event->name, 200),
				   event->name);
	if (kind || imported_event_is_off_cpu(event))
		return path_printf("%s", kind ? kind->name : PERF_OFF_CPU_EVENT);
	if (event->attr.type == PERF_TYPE_TRACEPOINT)
		return path_printf("tracepoint:%llu", event->attr.config);
	return path_printf("type%u/0x%llx", event->attr.type, event->attr.config);
}

/* `taken` counts the uses of each name. NULL when out of memory. */
static const char *unique_name(struct perf_header *header, const struct imported_event *event,
			       struct map *taken)
{
	const char *name = pool_string(&header->strings, event_name(header, event).text);
	size_t uses = map_get(taken, (uintptr_t)name, 0) + 1;

	if (!name || !map_put(taken, (uintptr_t)name, 0, uses))
		return NULL;
	return uses == 1 ? name : arena_printf(&header->strings.arena, "%s#%zu", name, uses);
}

static uint64_t event_flags(const struct perf_header *header, const struct imported_event *event)
{
	/* Where it is refused the kernel, perf tries again with a "u" that nobody typed. */
	bool was_denied = event->attr.exclude_kernel && event->name && header->argv.len &&
			  strchr(find_modifiers(event), 'u') && !was_typed(header, ":u") &&
			  !was_typed(header, event->name) && !was_typed(header, "--all-user");

	return (event->attr.exclude_kernel ? EVENT_NO_KERNEL : 0) |
	       (event->attr.exclude_user ? EVENT_NO_USER : 0) |
	       (was_denied ? EVENT_KERNEL_DENIED : 0);
}

static const char *stack_caveat(const struct perf_event_attr *attr, enum call_graph call_graph)
{
	if (call_graph == CALL_GRAPH_FP)
		return "perf took these stacks along frame pointers, unchecked: where code keeps "
		       "none, callers are missing";
	if (call_graph == CALL_GRAPH_LBR)
		return "perf took these stacks from the CPU's branch records, which hold only the "
		       "latest calls: outer callers may be missing";
	if (call_graph == CALL_GRAPH_DWARF)
		return NULL;
	if (attr->sample_type & PERF_SAMPLE_STACK_USER)
		return "the stack dumps are of a kind of machine that tr cannot unwind, so user "
		       "code has no callers";
	return NULL;
}

#define SUMS_CAVEAT                                                                                \
	"perf summed time off the CPU by stack, so a sample may stand for many waits, "            \
	"and has the time at which its thread or the recording ended"

static bool define_event(const struct perf_header *header, const struct imported_event *event,
			 const char *name, struct pipeline *pipeline, struct error *err)
{
	const struct perf_event_attr *attr = &event->attr;
	const struct event_kind *kind = find_kind(attr);
	struct event_record record = {
		.id = event->id,
		.name = name,
		.unit = kind && kind->counts_time ? UNIT_NS : UNIT_COUNT,
		.period = attr->sample_type & PERF_SAMPLE_READ ? 0 : perf_attr_period(attr),
		.frequency = attr->freq ? attr->sample_freq : 0,
		.flags = event_flags(header, event),
	};
	const char *caveat;

	if (imported_event_is_off_cpu(event)) {
		record.unit = UNIT_NS;
		record.period = record.frequency = 0;
		record.flags = EVENT_WAITING;
		attributes_put(&record.attributes, ATTRIBUTE_STATE, STATE_BLOCKED);
		record.call_graph = CALL_GRAPH_FP;
	} else if (decode_can_unwind(header, event)) {
		record.call_graph = CALL_GRAPH_DWARF;
		record.stack_bytes = attr->sample_stack_user;
	} else if (decode_has_branch_stacks(event)) {
		record.call_graph = CALL_GRAPH_LBR;
	} else if ((attr->sample_type & PERF_SAMPLE_CALLCHAIN) && !attr->exclude_callchain_user) {
		record.call_graph = CALL_GRAPH_FP;
	}
	caveat = stack_caveat(attr, record.call_graph);
	return pipeline_record(pipeline, &(struct record){ .type = RECORD_EVENT, .event = record },
			       err) &&
	       (!caveat || pipeline_caveat(pipeline, name, caveat, err)) &&
	       (!event->has_sums || pipeline_caveat(pipeline, name, SUMS_CAVEAT, err));
}

/* Those that have samples come first, as the first is the one that a report shows. */
static bool define_events(struct perf_header *header, struct pipeline *pipeline, struct error *err)
{
	AUTO(map_free) struct map taken = {};
	uint32_t next = 0;

	for (int is_empty = 0; is_empty < 2; is_empty++) {
		vec_each (each, &header->events) {
			struct imported_event *event = *each;
			const char *name;

			if (imported_event_is_dummy(event) || (event->samples == 0) != is_empty)
				continue;
			event->id = next++;
			name = unique_name(header, event, &taken);
			if (!name)
				return fail_memory(err);
			if (!define_event(header, event, name, pipeline, err))
				return false;
		}
	}
	return next || fail(err, "it has no event that takes samples");
}

bool definitions_write(struct perf_header *header, struct pipeline *pipeline, struct error *err)
{
	const char *machine = header->host.machine;
	struct path producer =
		path_printf("perf%s%.200s, imported by %s", *header->version ? " " : "",
			    header->version, PACKAGE_STRING);
	unsigned word = !*machine || strstr(machine, "64") || streq(machine, "s390x") ? 8 : 4;
	bool is_big_endian = header->is_swapped != (BYTE_ORDER == BIG_ENDIAN);
	struct record records[] = {
		{ .type = RECORD_HOST, .host = header->host },
		{ .type = RECORD_COMMAND,
		  .command = { .argv = header->argv, .directory = "", .producer = producer.text } },
		{ .type = RECORD_STREAM,
		  .stream = { .source = "perf.data",
			      .big_endian = is_big_endian,
			      .pointer_size = word,
			      .long_size = word } },
		{ .type = RECORD_CLOCK, .clock = header->clock },
	};

	for (size_t i = 0; i < ARRAY_SIZE(records) - !header->clock.name; i++)
		if (!pipeline_record(pipeline, &records[i], err))
			return false;
	return define_events(header, pipeline, err);
}
