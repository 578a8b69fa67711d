#include "reader/trace/merge/merge.h"

#include <fcntl.h>

#include "base/io.h"
#include "reader/trace/merge/plan.h"

static struct part *add_part(struct plan *plan, struct error *err)
{
	struct part *part = arena_alloc(&plan->strings.arena, sizeof(*part));

	if (!part || !vec_push(&plan->parts, part)) {
		error_set_memory(err);
		return NULL;
	}
	trace_init(&part->trace, plan->listener);
	return part;
}

static bool add_member(struct plan *plan, const char *bundle, const struct bundled_trace *member,
		       struct error *err)
{
	const char *name = arena_printf(&plan->strings.arena, "%s:%s", bundle, member->name);
	struct part *part = name ? add_part(plan, err) : NULL;

	if (!part)
		return fail_memory(err);
	part->trace.input = (struct input){ .name = name,
					    .trace_name = member->name,
					    .fd = fcntl(member->fd, F_DUPFD_CLOEXEC, 0) };
	return part->trace.input.fd >= 0 || fail_errno(err, "cannot read %s", name);
}

static bool add_path(struct plan *plan, const char *path, bool may_be_live,
		     const struct read_options *options, struct error *err)
{
	struct part *part = add_part(plan, err);
	struct input *input = part ? &part->trace.input : NULL;
	const char *bundle;

	if (!part || !input_open(input, path, may_be_live, options, plan->listener, err))
		return false;
	if (!input->has_more_traces)
		return true;
	bundle = input->name;
	tell_note(plan->listener, "adding up the %zu traces in %s; for one, name it as in %s:%s",
		  input->bundle.traces.len, bundle, bundle, input->trace_name);
	for (size_t i = 1; i < input->bundle.traces.len; i++)
		if (!add_member(plan, bundle, &input->bundle.traces.at[i], err))
			return false;
	input->name =
		arena_printf(&plan->strings.arena, "%s:%s", bundle, input->trace_name) ?: bundle;
	return true;
}

/* The files of all the bundles go into one list. */
static bool adopt_bundle(struct input *whole, struct input *part)
{
	struct bundled_files *files = &whole->bundle.files;

	if (!part->is_bundle)
		return true;
	if (!vec_reserve(files, files->len + part->bundle.files.len) ||
	    !vec_reserve(&whole->emptied, whole->emptied.len + 1))
		return false;
	vec_each (file, &part->bundle.files)
		files->at[files->len++] = *file;
	part->bundle.files.len = 0;
	whole->emptied.at[whole->emptied.len++] = part->bundle;
	part->bundle = (struct bundle){};
	whole->is_bundle = true;
	return true;
}

static bool check_pipes(const struct strings *paths, struct error *err)
{
	size_t count = 0;

	vec_each (path, paths)
		count += streq(*path, "-");
	return count < 2 || fail(err, "standard input is named more than once");
}

static bool is_all_local(const struct plan *plan)
{
	vec_each (part, &plan->parts)
		if (!trace_is_local((*part)->trace.input.fd))
			return false;
	return true;
}

bool input_open_all(struct input *input, const struct strings *paths,
		    const struct read_options *options, const struct listener *listener,
		    struct error *err)
{
	AUTO(plan_free) struct plan plan = { .listener = listener };

	*input = (struct input){ .name = "the merged trace", .trace_name = "merged.dat", .fd = -1 };
	if (!check_pipes(paths, err))
		return false;
	vec_each (path, paths)
		if (!add_path(&plan, *path, options->is_live && paths->len == 1, options, err))
			return false;
	if (plan.parts.len == 1) {
		*input = plan.parts.at[0]->trace.input;
		plan.parts.at[0]->trace.input = (struct input){};
		return true;
	}
	vec_each (part, &plan.parts)
		if (!adopt_bundle(input, &(*part)->trace.input))
			return fail_memory(err);
	if (!scratch_open(&input->fd, err) || !plan_make(&plan, err) ||
	    !plan_write(&plan, input->fd, err))
		return false;
	if (is_all_local(&plan))
		trace_mark_as_local(input->fd);
	return true;
}
