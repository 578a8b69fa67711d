#include "recorder/host/store_worker.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>

#include "base/parking.h"
#include "dso/elf/hash.h"
#include "dso/store/store.h"

/* After this long a wait, the user is told what it is for. */
#define QUIET_WAIT_NS (300 * NS_PER_MS)

/* Others add to the store too. */
#define RELIST_NS (5 * NS_PER_SECOND)

struct job {
	struct job *next;
	struct object *object; /* not the worker's to touch */
	const char *path;
	struct mapped_file file;
	struct cookies cookies;
	bool is_hashed, is_stored;
};

struct store_size {
	uint64_t bytes, listed_at;
};

struct keeper {
	const struct store *store;
	const struct listener *listener;
	bool copies;
	bool has_warned;	    /* the worker's own */
	struct store_size sizes[2]; /* so are these: our store's, and under sudo the caller's */
	bool is_running;
	pthread_t thread;

	pthread_mutex_t lock; /* guards all that follows */
	pthread_cond_t changed;
	/* One list, oldest first. A job stays in it, as `waiting`, while it is being done. */
	struct job *first, *last, *waiting;
	bool is_stopping;
};

static struct path root_path(const struct mapped_file *file)
{
	if (file->root >= 0)
		return parked_path(file->root);
	return file->root_of ? path_printf("/proc/%u/root", file->root_of) :
			       (struct path){ .text = "" };
}

/* Pruning lists the whole store, so between two looks its size is reckoned from what we add. */
static void make_room(struct keeper *keeper, const struct store *store, uint64_t added)
{
	struct store_size *size = &keeper->sizes[store->is_callers];
	struct pruned pruned;
	struct error ignored;

	size->bytes += added;
	if (size->listed_at && size->bytes <= store->limit &&
	    monotonic_ns() - size->listed_at < RELIST_NS)
		return;
	if (store_prune(store, store->limit, false, &pruned, &ignored))
		*size = (struct store_size){ .bytes = pruned.bytes_left,
					     .listed_at = monotonic_ns() };
}

static bool store_job(struct keeper *keeper, struct job *job)
{
	struct path root = root_path(&job->file);
	struct store_input input = { .fd = job->file.fd,
				     .stamp = job->file.stamp,
				     .path = job->path,
				     .root = root.text,
				     .has_run = true };
	struct store store = store_for_file(keeper->store, job->file.fd);
	struct error err;
	enum keep_outcome outcome =
		store_add_binary(&store, &input, &job->cookies, keeper->listener, &err);

	if (outcome == KEEP_ADDED)
		make_room(keeper, &store, job->file.stamp.size);
	if (outcome <= KEEP_ADDED && store.is_callers != keeper->store->is_callers)
		tell_warning(keeper->listener,
			     "you may not read %s, so its copy is in root's store; for its names, "
			     "read the trace under sudo too",
			     job->path);
	if (outcome == KEEP_FAILED && !keeper->has_warned)
		tell_warning(keeper->listener,
			     "cannot keep a copy of %s: %s; the trace will need the original files",
			     job->path, err.text);
	keeper->has_warned |= outcome == KEEP_FAILED;
	return outcome <= KEEP_ADDED;
}

static void do_job(struct keeper *keeper, struct job *job)
{
	struct mapped_file *file = &job->file;
	int ticket = file->fd;

	file->fd = parked_open(ticket);
	parked_close(&ticket);
	if (file->is_copy)
		stamp_take(file->fd, &file->stamp);
	job->is_stored = keeper->copies && store_job(keeper, job);
	job->is_hashed =
		job->is_stored || store_recall(keeper->store, &file->stamp, &job->cookies) ||
		(hash_file(file->fd, &job->cookies) && stamp_holds(file->fd, &file->stamp));
	mapped_file_close(&job->file);
}

static void *work(void *argument)
{
	struct keeper *keeper = argument;

	pthread_mutex_lock(&keeper->lock);
	while (!keeper->is_stopping) {
		struct job *job = keeper->waiting;

		if (!job) {
			pthread_cond_wait(&keeper->changed, &keeper->lock);
			continue;
		}
		pthread_mutex_unlock(&keeper->lock);
		do_job(keeper, job);
		pthread_mutex_lock(&keeper->lock);
		keeper->waiting = job->next;
		pthread_cond_broadcast(&keeper->changed);
	}
	pthread_mutex_unlock(&keeper->lock);
	return NULL;
}

struct keeper *keeper_new(const struct store *store, bool copies, const struct listener *listener)
{
	struct keeper *keeper = malloc(sizeof(*keeper));

	if (keeper)
		*keeper = (struct keeper){ .store = store,
					   .listener = listener,
					   .copies = copies,
					   .lock = PTHREAD_MUTEX_INITIALIZER,
					   .changed = PTHREAD_COND_INITIALIZER };
	return keeper;
}

void keeper_free(struct keeper *keeper)
{
	if (!keeper)
		return;
	pthread_mutex_lock(&keeper->lock);
	keeper->is_stopping = true;
	pthread_cond_broadcast(&keeper->changed);
	pthread_mutex_unlock(&keeper->lock);
	if (keeper->is_running)
		pthread_join(keeper->thread, NULL);
	for (struct job *job; (job = keeper->first); free(job)) {
		keeper->first = job->next;
		mapped_file_close(&job->file);
	}
	free(keeper);
}

bool keeper_submit(struct keeper *keeper, struct object *object, struct error *err)
{
	const struct mapped_file *file = &object->file;
	struct job *job;

	if (!keeper->is_running && (errno = pthread_create(&keeper->thread, NULL, work, keeper)))
		return fail_errno(err, "cannot start a thread");
	keeper->is_running = true;
	job = malloc(sizeof(*job));
	if (!job)
		return fail_memory(err);
	*job = (struct job){ .object = object, .path = object->record.path, .file = *file };
	job->file.fd = parked_copy(file->fd);
	job->file.root = file->root < 0 ? -1 : parked_copy(file->root);
	pthread_mutex_lock(&keeper->lock);
	*(keeper->first ? &keeper->last->next : &keeper->first) = job;
	keeper->last = job;
	keeper->waiting = keeper->waiting ?: job;
	pthread_cond_broadcast(&keeper->changed);
	pthread_mutex_unlock(&keeper->lock);
	return true;
}

static void wait_for_all(struct keeper *keeper)
{
	uint64_t ns = clock_ns(CLOCK_REALTIME) + QUIET_WAIT_NS;
	struct timespec until = { .tv_sec = (time_t)(ns / NS_PER_SECOND),
				  .tv_nsec = (long)(ns % NS_PER_SECOND) };

	pthread_mutex_lock(&keeper->lock);
	while (keeper->waiting && !pthread_cond_timedwait(&keeper->changed, &keeper->lock, &until))
		continue;
	while (keeper->waiting) {
		tell_progress(keeper->listener, "%s %s", keeper->copies ? "storing" : "hashing",
			      keeper->waiting->path);
		pthread_cond_wait(&keeper->changed, &keeper->lock);
	}
	pthread_mutex_unlock(&keeper->lock);
	tell_progress_done(keeper->listener);
}

static struct job *take_done(struct keeper *keeper)
{
	struct job *job;

	pthread_mutex_lock(&keeper->lock);
	job = keeper->first == keeper->waiting ? NULL : keeper->first;
	if (job)
		keeper->first = job->next;
	pthread_mutex_unlock(&keeper->lock);
	return job;
}

bool keeper_collect(struct keeper *keeper, struct objects *objects, bool wait, struct error *err)
{
	if (wait)
		wait_for_all(keeper);
	for (;;) {
		AUTO_FREE struct job *job = take_done(keeper);
		struct object_record *record;

		if (!job)
			return true;
		record = &job->object->record;
		/* Without a hash, another file with the same size and mtime could pass for it. */
		if (job->is_hashed)
			record->identity.cookies = job->cookies;
		else
			record->flags |= OBJECT_UNPROVEN;
		record->flags |= job->is_stored ? OBJECT_STORED : 0;
		if (!objects_restate(objects, job->object, err))
			return false;
	}
}
