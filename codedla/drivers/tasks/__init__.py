"""Single calls on whichever worker is free: `Executor`, and the joblib backend."""
