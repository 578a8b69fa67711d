/* The source that has nothing to say, for a recording of markers alone. It needs no privilege. */
#include <errno.h>
#include <poll.h>

#include "recorder/sources/source.h"

struct idle_source {
	struct source source;
	struct pipeline *pipeline;
};

static bool idle_attach(struct source *source, pid_t pid, struct error *err)
{
	(void)source, (void)pid, (void)err;
	return true;
}

static bool idle_wait(struct source *source, int fd, int timeout_ms, struct error *err)
{
	(void)source;
	return poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, timeout_ms) >= 0 ||
	       errno == EINTR || fail_errno(err, "cannot wait for the command");
}

static bool idle_drain(struct source *source, uint64_t until, struct error *err)
{
	return pipeline_advance(((struct idle_source *)source)->pipeline, until, err);
}

static bool idle_conclude(struct source *source, uint64_t run, struct error *err)
{
	(void)run;
	return idle_drain(source, monotonic_ns(), err);
}

static void idle_detach(struct source *source)
{
	(void)source;
}

static void idle_free(struct source *source)
{
	free(source);
}

struct source *idle_source_new(struct pipeline *pipeline)
{
	static const struct source_ops ops = { .attach = idle_attach,
					       .wait = idle_wait,
					       .drain = idle_drain,
					       .conclude = idle_conclude,
					       .detach = idle_detach,
					       .free = idle_free };
	struct idle_source *idle = malloc(sizeof(*idle));

	if (!idle)
		return NULL;
	*idle = (struct idle_source){ .source = { .ops = &ops }, .pipeline = pipeline };
	return &idle->source;
}
