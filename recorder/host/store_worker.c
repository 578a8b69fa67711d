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

struct store_job {
	struct store_job *next;
	struct object *object; /* not the worker's to touch */
	const char *path;
	struct mapped_file file;
	struct cookies cookies;
	bool is_hashed, is_stored;
};

struct store_size {
	uint64_t bytes, listed_at;
};

struct store_worker {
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
	struct store_job *first, *last, *waiting;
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
static void make_room(struct store_worker *worker, const struct store *store, uint64_t added)
{
	struct store_size *size = &worker->sizes[store->is_callers];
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

static bool add_to_store(struct store_worker *worker, struct store_job *job)
{
	struct path root = root_path(&job->file);
	struct store_input input = { .fd = job->file.fd,
				     .stamp = job->file.stamp,
				     .path = job->path,
				     .root = root.text,
				     .has_run = true };
	struct store store = store_for_file(worker->store, job->file.fd);
	struct error err;
	enum keep_outcome outcome =
		store_add_binary(&store, &input, &job->cookies, worker->listener, &err);

	if (outcome == KEEP_ADDED)
		make_room(worker, &store, job->file.stamp.size);
	if (outcome <= KEEP_ADDED && store.is_callers != worker->store->is_callers)
		tell_warning(worker->listener,
			     "you may not read %s, so its copy is in root's store; for its names, "
			     "read the trace under sudo too",
			     job->path);
	if (outcome == KEEP_FAILED && !worker->has_warned)
		tell_warning(worker->listener,
			     "cannot keep a copy of %s: %s; the trace will need the original files",
			     job->path, err.text);
	worker->has_warned |= outcome == KEEP_FAILED;
	return outcome <= KEEP_ADDED;
}

static void do_job(struct store_worker *worker, struct store_job *job)
{
	struct mapped_file *file = &job->file;
	int ticket = file->fd;

	file->fd = parked_open(ticket);
	parked_close(&ticket);
	if (file->is_copy)
		stamp_take(file->fd, &file->stamp);
	job->is_stored = worker->copies && add_to_store(worker, job);
	job->is_hashed =
		job->is_stored || store_recall(worker->store, &file->stamp, &job->cookies) ||
		(hash_file(file->fd, &job->cookies) && stamp_holds(file->fd, &file->stamp));
	mapped_file_close(&job->file);
}

static void *work(void *argument)
{
	struct store_worker *worker = argument;

	pthread_mutex_lock(&worker->lock);
	while (!worker->is_stopping) {
		struct store_job *job = worker->waiting;

		if (!job) {
			pthread_cond_wait(&worker->changed, &worker->lock);
			continue;
		}
		pthread_mutex_unlock(&worker->lock);
		do_job(worker, job);
		pthread_mutex_lock(&worker->lock);
		worker->waiting = job->next;
		pthread_cond_broadcast(&worker->changed);
	}
	pthread_mutex_unlock(&worker->lock);
	return NULL;
}

struct store_worker *store_worker_new(const struct store *store, bool copies,
				      const struct listener *listener)
{
	struct store_worker *worker = malloc(sizeof(*worker));

	if (worker)
		*worker = (struct store_worker){ .store = store,
						 .listener = listener,
						 .copies = copies,
						 .lock = PTHREAD_MUTEX_INITIALIZER,
						 .changed = PTHREAD_COND_INITIALIZER };
	return worker;
}

void store_worker_free(struct store_worker *worker)
{
	if (!worker)
		return;
	pthread_mutex_lock(&worker->lock);
	worker->is_stopping = true;
	pthread_cond_broadcast(&worker->changed);
	pthread_mutex_unlock(&worker->lock);
	if (worker->is_running)
		pthread_join(worker->thread, NULL);
	for (struct store_job *job; (job = worker->first); free(job)) {
		worker->first = job->next;
		mapped_file_close(&job->file);
	}
	free(worker);
}

bool store_worker_submit(struct store_worker *worker, struct object *object, struct error *err)
{
	const struct mapped_file *file = &object->file;
	struct store_job *job;

	if (!worker->is_running && (errno = pthread_create(&worker->thread, NULL, work, worker)))
		return fail_errno(err, "cannot start a thread");
	worker->is_running = true;
	job = malloc(sizeof(*job));
	if (!job)
		return fail_memory(err);
	*job = (struct store_job){ .object = object, .path = object->record.path, .file = *file };
	job->file.fd = parked_copy(file->fd);
	job->file.root = file->root < 0 ? -1 : parked_copy(file->root);
	pthread_mutex_lock(&worker->lock);
	*(worker->first ? &worker->last->next : &worker->first) = job;
	worker->last = job;
	worker->waiting = worker->waiting ?: job;
	pthread_cond_broadcast(&worker->changed);
	pthread_mutex_unlock(&worker->lock);
	return true;
}

static void wait_for_all(struct store_worker *worker)
{
	uint64_t ns = clock_ns(CLOCK_REALTIME) + QUIET_WAIT_NS;
	struct timespec until = { .tv_sec = (time_t)(ns / NS_PER_SECOND),
				  .tv_nsec = (long)(ns % NS_PER_SECOND) };

	pthread_mutex_lock(&worker->lock);
	while (worker->waiting && !pthread_cond_timedwait(&worker->changed, &worker->lock, &until))
		continue;
	while (worker->waiting) {
		tell_progress(worker->listener, "%s %s", worker->copies ? "storing" : "hashing",
			      worker->waiting->path);
		pthread_cond_wait(&worker->changed, &worker->lock);
	}
	pthread_mutex_unlock(&worker->lock);
	tell_progress_done(worker->listener);
}

static struct store_job *take_done(struct store_worker *worker)
{
	struct store_job *job;

	pthread_mutex_lock(&worker->lock);
	job = worker->first == worker->waiting ? NULL : worker->first;
	if (job)
		worker->first = job->next;
	pthread_mutex_unlock(&worker->lock);
	return job;
}

bool store_worker_collect(struct store_worker *worker, struct objects *objects, bool wait,
			  struct error *err)
{
	if (wait)
		wait_for_all(worker);
	for (;;) {
		AUTO_FREE struct store_job *job = take_done(worker);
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
