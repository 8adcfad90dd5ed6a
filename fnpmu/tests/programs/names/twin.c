// A second static function called twin, for shapes.c.
extern volatile long sink;

__attribute__((noipa)) static void twin(void) { sink += 10; }

void call_other_twin(void) { twin(); }
