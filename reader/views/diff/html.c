/* A comparison as a page: the table, and flame graphs in which each frame is judged as a row is. */
#include "base/memstream.h"
#include "reader/profile/call_tree.h"
#include "reader/views/diff/comparison.h"
#include "reader/views/web/page.h"

/* Of both sides together. A smaller frame is under a pixel wide, and too small to be judged. */
#define LEAST_SHARE 2e-4
/* Callers fan out so fast that a whole inverted tree would have a node for most frames sampled. */
#define MOST_CALLERS 32

struct graph_frame {
	struct measure measure;
	uint32_t parent, pair;
};

struct diff_graph {
	const struct comparison *comparison;
	bool is_inverted;
	struct call_tree calls;
	VEC(struct graph_tally {
		double cost;
		uint32_t frame; /* 0 if the node has none, or is the root */
	}) tallies;
	VEC(struct graph_frame) frames;
	struct arena arena;
};

static void graph_free(struct diff_graph *graph)
{
	call_tree_free(&graph->calls);
	vec_free(&graph->tallies);
	vec_free(&graph->frames);
	arena_free(&graph->arena);
}

/* Moves `node` along the stack by its frame for that row of the graph. */
static bool step(struct diff_graph *graph, uint32_t *node, const struct input_cursor *cursor,
		 size_t row)
{
	const struct stack_cursor *stack = &cursor->stack;
	size_t depth = graph->is_inverted ? stack->self + row : stack->frames.len - 1 - row;

	return call_tree_step(&graph->calls, node, pair_of(cursor->trace, stack->frames.at[depth]));
}

static bool tally(struct diff_graph *graph, const struct input_cursor *cursor, size_t rows)
{
	double cost = input_mean_cost(cursor->inputs, cursor->trace, cursor->stack.bucket);
	uint32_t node = CALL_ROOT;

	graph->tallies.at[node].cost += cost;
	for (size_t row = 0; row < rows; row++) {
		if (!step(graph, &node, cursor, row) || !vec_extend(&graph->tallies, node + 1))
			return false;
		graph->tallies.at[node].cost += cost;
	}
	return true;
}

static bool charge(struct diff_graph *graph, const struct input_cursor *cursor, size_t rows)
{
	uint32_t node = CALL_ROOT;

	measure_charge(&graph->frames.at->measure, cursor);
	for (size_t row = 0; row < rows; row++) {
		if (!step(graph, &node, cursor, row))
			return false;
		if (!graph->tallies.at[node].frame)
			break;
		measure_charge(&graph->frames.at[graph->tallies.at[node].frame].measure, cursor);
	}
	return true;
}

static bool each_stack(struct diff_graph *graph, __typeof__(tally) *visit)
{
	AUTO(input_cursor_free)
	struct input_cursor cursor = { .inputs = &graph->comparison->inputs };

	while (pairing_next_stack(&graph->comparison->pairing, &cursor)) {
		size_t len = cursor.stack.frames.len;

		if (!visit(graph, &cursor,
			   graph->is_inverted ? MIN(len - cursor.stack.self, MOST_CALLERS + 1) :
						len))
			return false;
	}
	return !cursor.stack.failed;
}

static bool choose_frames(struct diff_graph *graph)
{
	struct graph_tally *tallies = graph->tallies.at;

	for (size_t i = CALL_ROOT; i < graph->calls.nodes.len; i++) {
		const struct call_node *call = &graph->calls.nodes.at[i];
		struct graph_frame frame = { .parent = tallies[call->parent].frame,
					     .pair = call->key };

		if (tallies[i].cost < LEAST_SHARE * tallies[CALL_ROOT].cost)
			continue;
		tallies[i].frame = graph->frames.len;
		if (!measure_init(&frame.measure, &graph->comparison->inputs, &graph->arena) ||
		    !vec_push(&graph->frames, frame))
			return false;
	}
	return true;
}

static bool write_graph(const struct comparison *comparison, bool is_inverted, struct json *json)
{
	AUTO(graph_free)
	struct diff_graph graph = { .comparison = comparison, .is_inverted = is_inverted };
	struct experiment experiment = comparison_experiment(comparison);

	experiment.rows_overlap = true;
	if (!call_tree_init(&graph.calls) || !vec_extend(&graph.tallies, CALL_ROOT + 1) ||
	    !each_stack(&graph, tally) || !choose_frames(&graph) || !each_stack(&graph, charge) ||
	    !stats_judge(&experiment, &graph.frames.at->measure,
			 (struct measure *)(graph.frames.at + 1), graph.frames.len - 1,
			 sizeof(struct graph_frame)))
		return false;
	graph.frames.at->measure = comparison->total.measure;
	json_array(json, is_inverted ? "callers" : "callees");
	vec_each (frame, &graph.frames) {
		json_array(json, NULL);
		json_uint(json, NULL, frame->parent);
		json_uint(json, NULL, frame->pair);
		json_number(json, NULL, frame->measure.mean[OLD]);
		json_number(json, NULL, frame->measure.mean[NEW]);
		json_number(json, NULL, 100 * frame->measure.low);
		json_number(json, NULL, 100 * frame->measure.high);
		json_string(json, NULL, verdict_name(frame->measure.verdict));
		json_end_array(json);
	}
	json_end_array(json);
	return true;
}

static void write_frames(const struct comparison *comparison, struct json *json)
{
	json_array(json, "frames");
	vec_each (pair, &comparison->pairing.pairs) {
		json_array(json, NULL);
		json_string(json, NULL, pair->label);
		json_uint(json, NULL, FRAME_OTHER);
		json_string(json, NULL, pair->dso ? pair->dso->name : "");
		json_string(json, NULL, pair->detail);
		json_end_array(json);
	}
	json_end_array(json);
}

static bool write_sentence(const struct comparison *comparison, struct json *json)
{
	AUTO(memstream_free) struct memstream line = {};

	if (memstream_begin(&line))
		comparison_write_sentence(comparison, &(struct screen){ .out = line.out });
	if (!memstream_text(&line))
		return false;
	line.text[strcspn(line.text, "\n")] = '\0';
	json_string(json, "sentence", line.text);
	return true;
}

static void write_commands(const struct diff_inputs *inputs, struct json *json)
{
	json_array(json, "commands");
	for (enum side side = OLD; side < SIDES; side++)
		json_strings(json, NULL, &inputs_first_trace(inputs, side)->command.argv);
	json_end_array(json);
}

static bool write_data(const struct comparison *comparison, struct json *json)
{
	AUTO(notices_free) struct notices method = NOTICES_INIT(NULL);
	struct listener listener = notices_listener(&method);

	write_commands(&comparison->inputs, json);
	write_frames(comparison, json);
	json_bool(json, "isHeap", inputs_are_heaps(&comparison->inputs));
	json_bool(json, "byTotal", comparison->options->by_total);
	json_number(json, "percentLimit", comparison->options->percent_limit);
	json_number(json, "leastPercent", 100 * LEAST_SHARE);
	json_uint(json, "mostCallers", MOST_CALLERS);
	comparison_write_json(comparison, json, "comparison");
	comparison_tell_method(comparison, &listener, true);
	comparison_tell_advice(comparison, &listener);
	json_object(json, "method");
	if (!notices_write(&method, json))
		return false;
	json_end_object(json);
	return write_sentence(comparison, json) && write_graph(comparison, false, json) &&
	       write_graph(comparison, true, json);
}

bool comparison_write_html(const struct comparison *comparison, FILE *out)
{
	struct web_page page;
	bool done;

	if (!web_page_begin(&page, out, "diff"))
		return false;
	done = notices_write(comparison->notices, &page.json) && write_data(comparison, &page.json);
	return web_page_end(&page) && done;
}
