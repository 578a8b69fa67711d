/*
 * A hit takes no lock, so a list of probes that was once published may be in use for ever. Lists
 * are therefore never freed, but used again: memory grows only with the number of distinct ones.
 */
#include <errno.h>
#include <pthread.h>
#include <tr/mark.h>

#include "base/util.h"

struct probe_list {
	struct probe_list *next; /* of all that the tracepoint has had */
	size_t count;
	tr_probe probes[]; /* and a NULL */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static size_t count_probes(const tr_probe *probes)
{
	size_t count = 0;

	while (probes && probes[count])
		count++;
	return count;
}

/* Takes over `list`. */
static void publish(struct tr_tracepoint *tracepoint, struct probe_list *list)
{
	struct probe_list *known = tracepoint->own;

	while (known && (known->count != list->count ||
			 memcmp(known->probes, list->probes, list->count * sizeof(tr_probe)) != 0))
		known = known->next;
	if (known) {
		free(list);
		list = known;
	} else {
		list->next = tracepoint->own;
		tracepoint->own = list;
	}
	/* Each orders what precedes it before the acquire with which a hit loads it. */
	__atomic_store_n(&tracepoint->list, list->probes, __ATOMIC_RELEASE);
	__atomic_store_n(&tracepoint->call,
			 list->count > 1 ? tracepoint->call_list : list->probes[0],
			 __ATOMIC_RELEASE);
}

static int change_list(struct tr_tracepoint *tracepoint, tr_probe probe, bool attach)
{
	size_t count = count_probes(tracepoint->list);
	struct probe_list *list = calloc(1, sizeof(*list) + (count + 2) * sizeof(tr_probe));
	bool was_attached;

	if (!list)
		return ENOMEM;
	for (size_t i = 0; i < count; i++)
		if (tracepoint->list[i] != probe)
			list->probes[list->count++] = tracepoint->list[i];
	was_attached = list->count < count;
	if (was_attached == attach || !probe) {
		free(list);
		return was_attached ? EEXIST : ENOENT;
	}
	if (attach)
		list->probes[list->count++] = probe;
	publish(tracepoint, list);
	return 0;
}

static void take_lock(void)
{
	pthread_mutex_lock(&lock);
}

static void release_lock(void)
{
	pthread_mutex_unlock(&lock);
}

/* A child must not inherit the lock from a thread that it does not have: even its exit takes it. */
__attribute__((constructor(101))) static void guard_forks(void)
{
	pthread_atfork(take_lock, release_lock, release_lock);
}

static int change_locked(struct tr_tracepoint *tracepoint, tr_probe probe, bool attach)
{
	int saved = errno, result;

	take_lock();
	result = change_list(tracepoint, probe, attach);
	release_lock();
	errno = saved;
	return result;
}

int tr__attach(struct tr_tracepoint *tracepoint, tr_probe probe)
{
	return change_locked(tracepoint, probe, true);
}

int tr__detach(struct tr_tracepoint *tracepoint, tr_probe probe)
{
	return change_locked(tracepoint, probe, false);
}

void tr__bind(struct tr__binding *first, struct tr__binding *end, int attach)
{
	for (struct tr__binding *binding = first; binding < end; binding++) {
		if (attach && !binding->is_attached && tr_marker_enabled(binding->marker))
			binding->is_attached = !tr__attach(binding->tracepoint, binding->probe);
		else if (!attach && binding->is_attached)
			binding->is_attached =
				tr__detach(binding->tracepoint, binding->probe) == ENOMEM;
	}
}
