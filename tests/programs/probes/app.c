/* app [wait]: three rounds, of which the second is between markers of each kind. */
#define _SDT_HAS_SEMAPHORES 1
#include <stdio.h>
#include <sys/sdt.h>
#include <tr/mark.h>
#include <unistd.h>

#define KEEP __attribute__((noipa))
#define SEMAPHORE(name) __attribute__((section(".probes"))) volatile unsigned short name

#ifndef VERSION
#define VERSION 1
#endif

SEMAPHORE(app_step_semaphore);
SEMAPHORE(app_guarded_semaphore);
SEMAPHORE(app_open_semaphore);
SEMAPHORE(app_close_semaphore);
SEMAPHORE(own_noted_semaphore);

void library_step(int round);

/* The marker is the function's first instruction. */
KEEP long step(long round)
{
	STAP_PROBE1(app, step, round);
	return 10 * round;
}

static KEEP void play(int round)
{
	step(round);
	library_step(round);
	tr_mark(own, round, "round %d", round);
	lseek(-1, round, SEEK_SET);
}

KEEP void open_door(void)
{
	STAP_PROBE(app, open);
	tr_mark(door, open);
	getppid();
}

KEEP void close_door(void)
{
	STAP_PROBE(app, close);
	tr_mark(door, close);
	getpgid(0);
}

int main(int argc, char **argv)
{
	if (app_guarded_semaphore)
		STAP_PROBE1(app, guarded, VERSION);
	STAP_PROBE(own, noted);
	play(1);
	open_door();
	play(2);
	close_door();
	play(3);
	printf("%d\n", app_guarded_semaphore);
	fflush(stdout);
	return argc > 1 && *argv[1] && getchar() != EOF;
}
