"""IntakeStage, scorer and learner as Faust agents."""
