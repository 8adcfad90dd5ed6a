// A library with two versions of `answer`. Link with versions.map.
int answer_old(void) { return 1; }
int answer_new(void) { return 2; }

__asm__(".symver answer_old, answer@V1");
__asm__(".symver answer_new, answer@@V2");
