using Unity.MLAgents.Sensors;

/// <summary>An uncompressed image whose values count up by channel, then row, then column.</summary>
public class RampSensor : SensorComponent, ISensor
{
    const int Side = 84, Channels = 3, Area = Side * Side;

    public override ISensor[] CreateSensors() => new ISensor[] { this };

    public string GetName() => "Ramp";

    public ObservationSpec GetObservationSpec() => Images.Spec(Side, Side, Channels);

    public CompressionSpec GetCompressionSpec() => CompressionSpec.Default();

    public byte[] GetCompressedObservation() => null;

    public int Write(ObservationWriter writer)
    {
        for (var i = 0; i < Channels * Area; i++)
        {
            writer.SetPixel(i / Side % Side, i % Side, i / Area, i / 32768f);
        }
        return Channels * Area;
    }

    void ISensor.Update() { }

    void ISensor.Reset() { }
}
