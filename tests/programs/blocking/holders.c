/* Ways to hold a mutex. It is never run: tests write stacks in its code. */
#include <pthread.h>

#include "spin.h"

pthread_mutex_t outer_lock = PTHREAD_MUTEX_INITIALIZER, inner_lock = PTHREAD_MUTEX_INITIALIZER;
static volatile int count;

KEEP void burn(void)
{
	count++;
}

KEEP void brief(void)
{
	pthread_mutex_lock(&inner_lock);
	count++;
	pthread_mutex_unlock(&inner_lock);
	burn();
}

KEEP void nested(void)
{
	pthread_mutex_lock(&inner_lock);
	burn();
	pthread_mutex_unlock(&inner_lock);
}

__attribute__((noinline)) void snapshot(void)
{
	pthread_mutex_lock(&outer_lock);
	burn();
	brief();
	nested();
	pthread_mutex_unlock(&outer_lock);
}

KEEP void enter(void)
{
	pthread_mutex_lock(&outer_lock);
}

KEEP void leave(void)
{
	pthread_mutex_unlock(&outer_lock);
}

KEEP void wrapped(void)
{
	enter();
	burn();
	leave();
}

static inline __attribute__((always_inline)) void copy(void)
{
	burn();
}

static inline __attribute__((always_inline)) void inlined(void)
{
	pthread_mutex_lock(&outer_lock);
	copy();
	pthread_mutex_unlock(&outer_lock);
}

KEEP void lookup(void)
{
	pthread_mutex_lock(&outer_lock);
	pthread_mutex_unlock(&outer_lock);
}

int main(void)
{
	pthread_mutex_lock(&outer_lock);
	pthread_mutex_unlock(&outer_lock);
	snapshot();
	wrapped();
	inlined();
	lookup();
	return 0;
}
