/* Serves requests, of which every 20th sleeps in fetch(). Another thread works all the while. */
#include <pthread.h>
#include <stdatomic.h>
#include <time.h>
#include <tr/mark.h>

#define REQUESTS 200
#define APART __attribute__((noipa))

static atomic_bool is_over;

static inline __attribute__((always_inline)) void spin(long us)
{
	struct timespec from, now;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &from);
	do {
		for (volatile int i = 0; i < 20000; i++)
			continue;
		clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	} while ((now.tv_sec - from.tv_sec) * 1000000 + (now.tv_nsec - from.tv_nsec) / 1000 < us);
}

APART void parse(void)
{
	spin(1000);
}

APART void between(void)
{
	spin(1000);
}

APART int fetch(void)
{
	return nanosleep(&(struct timespec){ .tv_nsec = 150000000 }, NULL) + 1;
}

APART void *elsewhere(void *unused)
{
	while (!is_over) {
		spin(500);
		nanosleep(&(struct timespec){ .tv_nsec = 5000000 }, NULL);
	}
	return unused;
}

int main(void)
{
	pthread_t other;

	if (pthread_create(&other, NULL, elsewhere, NULL))
		return 1;
	for (int i = 0; i < REQUESTS; i++) {
		between();
		tr_span_begin(web, get, "%s", i % 20 ? "/near" : "/far");
		parse();
		if (i % 20 == 0)
			fetch();
		tr_span_end(web, get);
	}
	is_over = 1;
	return pthread_join(other, NULL);
}
