//! Readyline's database migrations.
