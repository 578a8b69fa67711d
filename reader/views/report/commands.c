/* `--sort command`: beside the cost of each command line, when it ran and for how long. */
#include <inttypes.h>

#include "base/text.h"
#include "reader/profile/command_text.h"
#include "reader/profile/processes.h"
#include "reader/trace/wall.h"
#include "reader/views/report/view.h"

#define COMMAND_WIDTH 72

/* One time that a command was run. */
struct command_life {
	const struct traced_process *process;
	const struct process_program *program;
};

struct command_row {
	struct row row;
	size_t order;
	VEC(struct command_life) lives; /* by their starts */
	uint64_t duration_ns;		/* in which any of those was running */
	uint64_t cpu_ns;
};

struct command_table {
	const struct report_view *view;
	struct processes processes;
	VEC(struct command_row) all;
	struct map by_command;
	struct arena contexts; /* for the rows that have no sample */
	bool has_cpu_time;
};

static void table_free(struct command_table *table)
{
	vec_each (command, &table->all)
		vec_free(&command->lives);
	vec_free(&table->all);
	map_free(&table->by_command);
	arena_free(&table->contexts);
	processes_free(&table->processes);
}

/* As the processes' commands are. 0 when out of memory. */
static uintptr_t pooled(const struct command_table *table, const struct context *context)
{
	return (uintptr_t)pool_string(&table->view->profile->trace.strings,
				      context_command(context));
}

static struct command_row *find_command(const struct command_table *table, uintptr_t command)
{
	size_t number = map_get(&table->by_command, command, 0);

	return number ? &table->all.at[number - 1] : NULL;
}

static bool add_row(struct command_table *table, struct row row)
{
	uintptr_t command = pooled(table, row.context);

	return command &&
	       vec_push(&table->all,
			(struct command_row){ .row = row,
					      .order = row.cost.total.samples ? table->all.len :
										SIZE_MAX }) &&
	       map_put(&table->by_command, command, 0, table->all.len);
}

static bool add_life(struct command_table *table, struct command_life life)
{
	const char *command = life.program->command;
	struct command_row *known = find_command(table, (uintptr_t)command);
	struct context *context;

	if (known)
		return vec_push(&known->lives, life);
	/* With no sample, it was not in the functions that were asked for. */
	if (selection_is_set(&table->view->options->selection))
		return true;
	context = arena_alloc(&table->contexts, sizeof(*context));
	if (!context)
		return false;
	context->thread = (struct thread_record){ .comm = command, .command = command };
	return add_row(table,
		       (struct row){ .frame = &table->view->profile->cut, .context = context }) &&
	       vec_push(&vec_last(&table->all)->lives, life);
}

/* A child that goes on to exec was no further run of its parent's command. */
static bool add_lives(struct command_table *table)
{
	vec_each (process, &table->processes.all)
		vec_each (program, &process->programs)
			if (program->is_chosen &&
			    (!program->is_inherited || process->programs.len == 1) &&
			    !add_life(table, (struct command_life){ .process = process,
								    .program = program }))
				return false;
	return true;
}

static int compare_lives(const void *left, const void *right)
{
	const struct command_life *a = left, *b = right;

	return COMPARE(a->program->start, b->program->start) ?: COMPARE(a->process, b->process);
}

static void measure(struct command_row *command)
{
	uint64_t reached = 0;

	vec_sort(&command->lives, compare_lives);
	vec_each (life, &command->lives) {
		uint64_t start = MAX(life->program->start, reached);

		reached = MAX(life->program->end, start);
		command->duration_ns += reached - start;
	}
}

/* Those with no samples come last, the longest first. */
static int compare_commands(const void *left, const void *right)
{
	const struct command_row *a = left, *b = right;

	return COMPARE(a->order, b->order)		       ?:
		       COMPARE(b->duration_ns, a->duration_ns) ?:
		       strcmp(context_command(a->row.context), context_command(b->row.context));
}

static bool fill_table(struct command_table *table, const struct rows *rows)
{
	const struct profile *profile = table->view->profile;

	vec_each (row, rows)
		if (!add_row(table, *row))
			return false;
	if (!add_lives(table))
		return false;
	table->has_cpu_time = trace_state_event(&profile->trace, STATE_RUNNING);
	vec_each (bucket, &profile->buckets) {
		const struct context *context = &profile->contexts.at[bucket->context];
		struct command_row *command = find_command(table, pooled(table, context));

		if (command && context->event < profile->trace.events.len &&
		    profile->trace.events.at[context->event].state == STATE_RUNNING)
			command->cpu_ns += bucket->cost.weight;
	}
	vec_each (command, &table->all)
		measure(command);
	/* NOLINTNEXTLINE(clang-analyzer-core.NonNullParamChecker): it has no array only if empty */
	vec_sort(&table->all, compare_commands);
	return true;
}

/* As --time counts it. */
static uint64_t start_of(const struct command_table *table, const struct command_life *life)
{
	uint64_t first = table->view->profile->trace.span.first;

	return life->program->start - MIN(first, life->program->start);
}

static void json_known(struct json *json, const char *key, bool is_known, uint64_t value)
{
	if (is_known)
		json_uint(json, key, value);
	else
		json_null(json, key);
}

static void write_json(const void *context, size_t row, struct json *json)
{
	const struct command_table *table = context;
	const struct command_row *command = &table->all.at[row];
	bool has_run = command->lives.len;

	json_known(json, "start_ns", has_run, has_run ? start_of(table, command->lives.at) : 0);
	json_known(json, "duration_ns", has_run, command->duration_ns);
	json_known(json, "cpu_ns", table->has_cpu_time, command->cpu_ns);
	json_array(json, "processes");
	vec_each (life, &command->lives) {
		const struct traced_process *process = life->process;
		bool has_parent = process->parent != NO_PROCESS;

		json_object(json, NULL);
		json_uint(json, "run", process->run);
		json_uint(json, "pid", process->pid);
		json_known(json, "parent_pid", has_parent,
			   has_parent ? table->processes.all.at[process->parent].pid : 0);
		json_uint(json, "start_ns", start_of(table, life));
		json_uint(json, "duration_ns", life->program->end - life->program->start);
		json_known(json, "cpu_ns", table->has_cpu_time, life->program->cpu_ns);
		json_end_object(json);
	}
	json_end_array(json);
}

static void write_csv(const void *context, size_t row, FILE *out)
{
	const struct command_table *table = context;
	const struct command_row *command = &table->all.at[row];

	if (command->lives.len)
		fprintf(out, ",%" PRIu64 ",%" PRIu64 ",", start_of(table, command->lives.at),
			command->duration_ns);
	else
		fputs(",,,", out);
	if (table->has_cpu_time)
		fprintf(out, "%" PRIu64, command->cpu_ns);
	fprintf(out, ",%zu", command->lives.len);
}

static struct words say_known(bool is_known, uint64_t ns)
{
	return is_known ? say_duration((double)ns) : (struct words){ .text = "-" };
}

static void write_line(const struct command_table *table, const struct command_row *command)
{
	const struct report_view *view = table->view;
	struct cost cost =
		view->options->by_total ? command->row.cost.total : command->row.cost.self;
	double percent = view_percent(view, cost);
	bool has_run = command->lives.len;
	FILE *out = view->screen->out;

	screen_printf(view->screen, heat_color(percent), "%6.2f%%  ", percent);
	fprintf(out, "%s  %9s  %9s  %9s  %9s  ", say_event_cost(view->event, cost).text,
		has_run ? path_printf("%.3f s",
				      (double)start_of(table, command->lives.at) / NS_PER_SECOND)
				  .text :
			  "-",
		say_known(has_run, command->duration_ns).text,
		say_known(command->cpu_ns, command->cpu_ns).text,
		has_run ? say_count(command->lives.len).text : "-");
	text_put_line(out,
		      command_shorten(context_command(command->row.context), COMMAND_WIDTH).text);
}

static void write_text(const struct command_table *table)
{
	const struct report_view *view = table->view;
	double limit = view->options->percent_limit;
	size_t shown = 0;

	fputc('\n', view->screen->out);
	screen_printf(view->screen, COLOR_BOLD, "%7s  %s  %9s  %9s  %9s  %9s  %s",
		      view->options->by_total ? "Total" : "Self",
		      event_cost_title(view->event).text, "Start", "Duration", "CPU time",
		      "Processes", "Command");
	fputc('\n', view->screen->out);
	vec_each (command, &table->all) {
		if ((view->most_rows && shown == view->most_rows) ||
		    !view_shows(view, &command->row))
			continue;
		write_line(table, command);
		shown++;
	}
	if (shown < table->all.len)
		screen_printf(view->screen, COLOR_DIM, "# and %s more%s\n",
			      say_count(table->all.len - shown).text,
			      view->most_rows ? "" : path_printf(" under %g%%", limit).text);
}

bool view_write_commands(const struct report_view *view, const struct rows *rows, struct error *err)
{
	AUTO(table_free) struct command_table table = { .view = view };
	struct row_extension extension = { .context = &table,
					   .csv_titles = ",start_ns,duration_ns,cpu_ns,processes",
					   .write_json = write_json,
					   .write_csv = write_csv };
	struct report_view extended = *view;
	AUTO_VEC struct rows all = {};

	if (!processes_load_chosen(&table.processes, view->profile, err))
		return false;
	if (!fill_table(&table, rows))
		return fail_memory(err);
	if (view->options->format == REPORT_TEXT) {
		write_text(&table);
		return true;
	}
	vec_each (command, &table.all)
		if (!vec_push(&all, command->row))
			return fail_memory(err);
	extended.extension = &extension;
	return (view->options->format == REPORT_JSON ? view_write_json : view_write_csv)(&extended,
											 &all) ||
	       fail_memory(err);
}
