using System;
using Unity.MLAgents;
using Unity.MLAgents.Actuators;
using Unity.MLAgents.Sensors;

/// <summary>
/// A learning task with Walker's rewards. Observes [position, sign, 0, 0]. The sign is drawn for each
/// episode and multiplies the action, so a policy that cannot see does no better than chance.
/// </summary>
public class Mirror : Agent
{
    float position, sign;

    [Scene("mirror")]
    public static void Build()
    {
        foreach (var index in Agents.Indices(4))
        {
            var agent = Agents.Create<Mirror>("Mirror", 4, ActionSpec.MakeContinuous(1));
            agent.Activate(period: 1, maxStep: 30);
        }
    }

    public override void OnEpisodeBegin()
    {
        position = SeededRandom.Range(-0.5f, 0.5f);
        sign = SeededRandom.Range(-1, 1) < 0 ? -1 : 1;
    }

    public override void CollectObservations(VectorSensor sensor)
    {
        sensor.AddObservation(new[] { position, sign, 0, 0 });
    }

    public override void OnActionReceived(ActionBuffers actions)
    {
        position += 0.25f * sign * actions.ContinuousActions[0];
        AddReward(-0.01f);
        if (Math.Abs(position) >= 1)
        {
            AddReward(Math.Sign(position));
            EndEpisode();
        }
    }
}
