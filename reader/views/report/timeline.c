/* The parts of the report that follow threads through time: chains of wake-ups, the critical path.
 */
#include "base/text.h"
#include "reader/profile/chains.h"
#include "reader/profile/critical_path.h"
#include "reader/trace/runs.h"
#include "reader/trace/wall.h"
#include "reader/views/report/view.h"

/* Steps of the critical path: in the plain report, and where it was asked for. */
#define FEW_STEPS 5
#define MANY_STEPS 40
#define FEW_STEPS_PERCENT 1
#define MANY_STEPS_PERCENT 0.1
/* A script that only starts one program has at most this much of the path. */
#define WRAPPER_PERCENT 10
/* In a trace with more, a plain report would spend much of its time on following wakers. */
#define MOST_PLAIN_SAMPLES 100000
#define COMMAND_WIDTH 68

static void write_link(const struct screen *screen, const struct chain_link *link)
{
	static const char *const verbs[] = { [LINK_BLOCKED] = " waits",
					     [LINK_RUNNING] = " runs",
					     [LINK_READY] = " waits for a CPU",
					     [LINK_END] = "" };

	fputs(link->is_guessed ? "? " : "", screen->out);
	text_put(screen->out, link->function);
	fputs(verbs[link->kind] + (link->kind == LINK_READY && !*link->function), screen->out);
	if (link->is_for_child) {
		fputs(" for a child", screen->out);
	} else if (*link->lock) {
		fputs(" on ", screen->out);
		text_put(screen->out, link->lock);
	}
	if (*link->comm) {
		fputs("  ", screen->out);
		screen_color(screen, COLOR_DIM);
		text_put(screen->out, link->comm);
		screen_color(screen, COLOR_PLAIN);
	}
	fputc('\n', screen->out);
}

static double link_percent(const struct chains *chains, uint32_t node)
{
	return percent_of(chains->links.at[node].ns, chains->links.at[CALL_ROOT].ns);
}

static bool is_link_drawn(const struct report_view *view, const struct chains *chains,
			  uint32_t node)
{
	return node && link_percent(chains, node) >= view->options->percent_limit;
}

static void write_stems(const struct report_view *view, const struct chains *chains, uint32_t node,
			bool is_own)
{
	const struct call_node *at = &chains->tree.nodes.at[node];
	bool has_next = is_link_drawn(view, chains, at->next_sibling);

	if (at->parent == CALL_ROOT)
		return;
	write_stems(view, chains, at->parent, false);
	fputs(is_own ? (has_next ? "|- " : "`- ") : (has_next ? "|  " : "   "), view->screen->out);
}

bool view_write_chains(const struct report_view *view, struct error *err)
{
	const struct screen *screen = view->screen;
	AUTO(chains_free) struct chains chains = {};
	bool has_guess = false, has_hidden = false;

	if (!chains_build(&chains, view->profile, &view->grouping, view->options->percent_limit,
			  err))
		return false;
	fputc('\n', screen->out);
	screen_printf(screen, COLOR_BOLD,
		      "Blocked       Time  Wait, then what its waker did meanwhile");
	fputc('\n', screen->out);
	for (uint32_t node = call_tree_next(&chains.tree, CALL_ROOT, true); node;
	     node = call_tree_next(&chains.tree, node, is_link_drawn(view, &chains, node))) {
		const struct chain_link *link = &chains.links.at[node];
		double percent = link_percent(&chains, node);

		if (!is_link_drawn(view, &chains, node)) {
			has_hidden = true;
			continue;
		}
		screen_printf(screen, heat_color(percent), "%6.2f%%  ", percent);
		fprintf(screen->out, "%9s  ", say_duration((double)link->ns).text);
		write_stems(view, &chains, node, true);
		write_link(screen, link);
		has_guess |= link->is_guessed;
	}
	if (has_guess)
		screen_printf(
			screen, COLOR_DIM,
			"# ? The waker was not recorded. This thread ran or ended just as the wait did.\n");
	if (has_hidden)
		screen_printf(screen, COLOR_DIM,
			      "# Branches under %g%% are left out (--percent-limit).\n",
			      view->options->percent_limit);
	return true;
}

/* All of one program's time on the path. */
struct path_row {
	const struct process_program *program;
	uint32_t process;
	uint64_t start, ns;
};

struct path_rows {
	struct path_row *at;
	size_t len, cap;
};

static int compare_lengths(const void *left, const void *right)
{
	const struct path_row *a = left, *b = right;

	return COMPARE(b->ns, a->ns) ?: COMPARE(a->start, b->start);
}

static int compare_starts(const void *left, const void *right)
{
	return COMPARE(((const struct path_row *)left)->start,
		       ((const struct path_row *)right)->start);
}

static uint64_t run_of_step(const struct processes *processes, const struct critical_step *step)
{
	return processes->all.at[step->process].run;
}

/* Leaves the steps of the longest run among those of the hosts that pass the filter. */
static void choose_run(struct critical_path *path, const struct profile *profile,
		       const struct processes *processes)
{
	uint64_t longest = 0, chosen = UINT64_MAX, start = 0;

	vec_each (step, path) {
		uint64_t run = run_of_step(processes, step);

		if (step == path->at || run != run_of_step(processes, step - 1))
			start = step->range.start;
		if (step->range.end - start > longest &&
		    filter_takes_host(&profile->options->filter,
				      trace_host_of(&profile->trace, run))) {
			longest = step->range.end - start;
			chosen = run;
		}
	}
	vec_retain(step, path, run_of_step(processes, step) == chosen);
}

/* The time between a fork and its exec counts to the program that it was for. */
static bool sum_steps(struct path_rows *rows, const struct critical_path *path,
		      const struct processes *processes)
{
	AUTO(map_free) struct map by_program = {};

	vec_each (step, path) {
		const struct traced_process *process = &processes->all.at[step->process];

		for (uint64_t time = step->range.start, end; time < step->range.end; time = end) {
			const struct process_program *program = process_program_at(process, time);
			bool is_last = program == vec_last(&process->programs);
			size_t number;

			end = is_last ? step->range.end : MIN(step->range.end, program[1].start);
			end = end > time ? end : step->range.end;
			program += program->is_inherited && !is_last;
			number = map_intern(&by_program, (uintptr_t)program, 0, rows,
					    (struct path_row){ .program = program,
							       .process = step->process,
							       .start = time });
			if (!number)
				return false;
			rows->at[number - 1].ns += end - time;
		}
	}
	return true;
}

static bool asks_for_path(const struct report_view *view)
{
	return event_is_latency(view->event) || sort_keys_have(&view->options->keys, SORT_COMMAND);
}

/* As opposed to a server, whose processes all run what it does. */
static bool starts_programs(const struct processes *processes)
{
	vec_each (process, &processes->all)
		if (process->parent != NO_PROCESS && process->programs.len > 1)
			return true;
	return false;
}

static bool has_two_commands(const struct path_rows *rows)
{
	vec_each (row, rows)
		if (row->program->command != rows->at->program->command)
			return true;
	return false;
}

/* Whether one program has nearly all of the path, and no other ran since but those that started it.
 */
static bool only_wraps(const struct path_rows *rows, const struct processes *processes, uint64_t ns)
{
	const struct path_row *longest = rows->at;
	const struct traced_process *wrapped;
	uint32_t starter;

	vec_each (row, rows)
		longest = row->ns > longest->ns ? row : longest;
	starter = longest->process;
	wrapped = &processes->all.at[starter];
	for (size_t i = processes->all.len; i--;) {
		const struct traced_process *process = &processes->all.at[i];

		if (i == starter)
			starter = process->parent;
		else if (process->programs.len > 1 && process->run == wrapped->run &&
			 process->end > wrapped->start)
			return false;
	}
	return percent_of(ns - longest->ns, ns) < WRAPPER_PERCENT;
}

static void write_path_rows(const struct report_view *view, struct path_rows *rows,
			    struct range whole)
{
	const struct screen *screen = view->screen;
	bool is_asked_for = asks_for_path(view);
	double least = MAX(view->options->percent_limit,
			   is_asked_for ? MANY_STEPS_PERCENT : FEW_STEPS_PERCENT);
	uint64_t ns = whole.end - whole.start, rest = ns;
	size_t count = rows->len;

	vec_sort(rows, compare_lengths);
	/* Small steps are left out only where the large ones are most of the path. */
	for (rows->len = 0; rows->len < MIN(count, is_asked_for ? MANY_STEPS : FEW_STEPS) &&
			    (rest > ns / 2 || percent_of(rows->at[rows->len].ns, ns) >= least);
	     rows->len++)
		rest -= rows->at[rows->len].ns;
	vec_sort(rows, compare_starts);
	fprintf(screen->out, "\n# The critical path%s: %s in %s\n",
		view->profile->trace.runs.len > 1 ? " of the longest run" : "",
		say_duration((double)ns).text, say_counted(count, "command").text);
	screen_printf(screen, COLOR_BOLD, "  Share      Start   Duration  Command");
	fputc('\n', screen->out);
	vec_each (row, rows) {
		double percent = percent_of(row->ns, ns);

		screen_printf(screen, heat_color(percent), "%6.2f%%  ", percent);
		fprintf(screen->out, "%9s  %9s  ",
			say_duration((double)(row->start - whole.start)).text,
			say_duration((double)row->ns).text);
		text_put_line(screen->out,
			      command_shorten(row->program->command, COMMAND_WIDTH).text);
	}
	if (rows->len < count)
		screen_printf(screen, COLOR_DIM, "# and %s in %s more%s\n",
			      say_duration((double)rest).text, say_count(count - rows->len).text,
			      is_asked_for ? "" : ": --sort command");
}

bool view_write_critical_path(const struct report_view *view, struct error *err)
{
	struct profile *profile = view->profile;
	struct filter within_runs = profile->options->filter;
	AUTO(processes_free) struct processes processes = {};
	AUTO_VEC struct critical_path path = {};
	AUTO_VEC struct path_rows rows = {};
	bool has_child = false, follows_wakers;
	struct range whole;

	/* The path is of a whole run, and a report of a part of one has no use for it. */
	within_runs.hosts.len = 0;
	if (filter_is_set(&within_runs))
		return true;
	if (!processes_load(&processes, &profile->trace, err))
		return false;
	vec_each (process, &processes.all)
		has_child |= process->parent != NO_PROCESS;
	if (!has_child || !(asks_for_path(view) || starts_programs(&processes)))
		return true;
	follows_wakers = asks_for_path(view) ||
			 profile_cost(profile, &profile->trace.wall).samples <= MOST_PLAIN_SAMPLES;
	if (!processes_weigh_whole(&processes, profile, err) ||
	    !critical_path_find(&path, profile, &processes, follows_wakers, err))
		return false;
	choose_run(&path, profile, &processes);
	if (!sum_steps(&rows, &path, &processes))
		return fail_memory(err);
	/* Nor is there anything to say of a program whose children never held it up. */
	if (path.len < 2)
		return true;
	whole = (struct range){ .start = path.at->range.start, .end = vec_last(&path)->range.end };
	if (asks_for_path(view) ||
	    (has_two_commands(&rows) && !only_wraps(&rows, &processes, whole.end - whole.start)))
		write_path_rows(view, &rows, whole);
	return true;
}
